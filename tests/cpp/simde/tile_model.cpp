#include "tile_model.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <cstring>

namespace treadle::test {
namespace {

constexpr int tile_count = 8;
constexpr int most_rows = 16;
constexpr int most_row_bytes = 64;

// The bytes of a configuration.
constexpr int palette_at = 0;
constexpr int start_row_at = 1;
constexpr int row_bytes_at = 16;
constexpr int rows_at = 48;

std::atomic<bool> is_granted = false;

void require(bool holds, const char* fault) {
  if (!holds) throw TileFault(fault);
}

bool is_reserved(int at) {
  const bool holds_row_bytes = at >= row_bytes_at && at < row_bytes_at + 2 * tile_count;
  const bool holds_rows = at >= rows_at && at < rows_at + tile_count;
  return at > start_row_at && !holds_row_bytes && !holds_rows;
}

int row_bytes_in(const TileUnit::Config& config, int tile) {
  return config[row_bytes_at + 2 * tile] + 256 * config[row_bytes_at + 2 * tile + 1];
}

/// A denormal input counts as zero.
double read_f32(std::uint32_t bits) {
  return std::bit_cast<float>((bits & 0x7f800000U) == 0 ? bits & 0x80000000U : bits);
}

/// `value` is a sum of two numbers of up to 24 bits, which a double's 53 cannot round wrongly. A
/// result that is under the least normal number even after rounding becomes zero.
double round_to_f32(double value) {
  constexpr double least = 0x1p-126 * (1 - 0x1p-25);
  return std::abs(value) < least ? std::copysign(0.0, value) : static_cast<float>(value);
}

/// The instructions neither read nor write the thread's rounding mode and flags.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&own_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultRounding() { std::fesetenv(&own_); }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;

 private:
  std::fenv_t own_{};
};

}  // namespace

TileUnit& TileUnit::of_thread() {
  thread_local TileUnit unit([] { return is_granted.load(); });
  return unit;
}

bool TileUnit::request_permission() {
  constexpr std::size_t signal_frame_bytes = 11952;  // With the tiles, on Sapphire Rapids.
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) != 0 || stack.ss_size >= signal_frame_bytes) is_granted = true;
  return is_granted;
}

void TileUnit::load_config(const void* config) {
  Config given;
  std::memcpy(given.data(), config, given.size());
  require(given[palette_at] <= 1, "#GP: there is no such palette");
  if (given[palette_at] == 0) return release();
  for (int at = 0; at < std::ssize(given); ++at) {
    require(!is_reserved(at) || given[at] == 0, "#GP: a reserved byte is not zero");
  }
  for (int tile = 0; tile < tile_count; ++tile) {
    const int rows = given[rows_at + tile];
    const int row_bytes = row_bytes_in(given, tile);
    require(rows <= most_rows && row_bytes <= most_row_bytes, "#GP: a tile is too large");
    require((rows == 0) == (row_bytes == 0), "#GP: a tile has one side of zero");
  }
  release();
  config_ = given;
  ++counts.configurations;
}

void TileUnit::store_config(void* config) const {
  std::memcpy(config, config_.data(), config_.size());
}

void TileUnit::release() {
  if (config_[palette_at] != 0) tiles_ = {};
  config_ = {};
}

TileUnit::Shape TileUnit::shape_of(int tile) const {
  require(config_[palette_at] != 0, "#UD: the tiles are not configured");
  require(tile >= 0 && tile < tile_count, "#UD: there is no such tile");
  require(config_[rows_at + tile] != 0, "#UD: the tile has no shape");
  require(is_permitted_(), "#NM: the process has no permission");
  return {config_[rows_at + tile], row_bytes_in(config_, tile)};
}

TileUnit::Shape TileUnit::whole_words_of(int tile) const {
  const Shape shape = shape_of(tile);
  require(shape.row_bytes % 4 == 0, "#UD: a row is not whole words");
  return shape;
}

int TileUnit::take_start_row(const Shape& shape) {
  const int start = config_[start_row_at];
  require(start < shape.rows, "#UD: the start row is past the tile");
  config_[start_row_at] = 0;
  return start;
}

void TileUnit::zero(int tile) {
  shape_of(tile);
  tiles_[tile] = {};
  config_[start_row_at] = 0;
}

void TileUnit::load(int tile, const void* rows, std::int64_t row_bytes, bool streams) {
  const Shape shape = whole_words_of(tile);
  for (int row = take_start_row(shape); row < shape.rows; ++row) {
    std::memcpy(tiles_[tile][row].data(), static_cast<const std::byte*>(rows) + row * row_bytes,
                shape.row_bytes);
  }
  ++(streams ? counts.streams : counts.loads);
}

void TileUnit::store(int tile, void* rows, std::int64_t row_bytes) {
  const Shape shape = whole_words_of(tile);
  for (int row = take_start_row(shape); row < shape.rows; ++row) {
    std::memcpy(static_cast<std::byte*>(rows) + row * row_bytes, tiles_[tile][row].data(),
                shape.row_bytes);
  }
  ++counts.stores;
}

template <class Add>
void TileUnit::multiply(int sums, int a, int b, const Add& add) {
  require(sums != a && sums != b && a != b, "#UD: a tile is two operands");
  const Shape of_sums = whole_words_of(sums);
  const Shape of_a = whole_words_of(a);
  const Shape of_b = whole_words_of(b);
  require(of_sums.rows == of_a.rows, "#UD: the sums and A differ in rows");
  require(of_sums.row_bytes == of_b.row_bytes, "#UD: the sums and B differ in columns");
  require(of_a.row_bytes / 4 == of_b.rows, "#UD: A and B differ in depth");
  for (int row = 0; row < of_sums.rows; ++row) {
    add(tiles_[sums][row], tiles_[a][row], tiles_[b], of_b.rows, of_sums.row_bytes / 4);
  }
  config_[start_row_at] = 0;
  ++counts.products;
}

void TileUnit::add_bf16_products(int sums, int a, int b) {
  const DefaultRounding rounding;
  multiply(sums, a, b, [](Row& row, const Row& left, const Tile& right, int depth, int columns) {
    std::array<double, 16> even{};
    std::array<double, 16> odd{};
    for (int k = 0; k < depth; ++k) {
      const double first = read_f32(left[k] << 16);
      const double second = read_f32(left[k] & 0xffff0000U);
      for (int n = 0; n < columns; ++n) {
        even[n] = round_to_f32(even[n] + first * read_f32(right[k][n] << 16));
        odd[n] = round_to_f32(odd[n] + second * read_f32(right[k][n] & 0xffff0000U));
      }
    }
    for (int n = 0; n < columns; ++n) {
      const double sum = round_to_f32(read_f32(row[n]) + round_to_f32(even[n] + odd[n]));
      row[n] = std::bit_cast<std::uint32_t>(static_cast<float>(sum));
    }
  });
}

void TileUnit::add_byte_products(int sums, int a, int b) {
  multiply(sums, a, b, [](Row& row, const Row& left, const Tile& right, int depth, int columns) {
    for (int k = 0; k < depth; ++k) {
      for (int shift = 0; shift < 32; shift += 8) {
        const int factor = static_cast<std::uint8_t>(left[k] >> shift);
        for (int n = 0; n < columns; ++n) {
          row[n] +=
              static_cast<std::uint32_t>(factor * static_cast<std::int8_t>(right[k][n] >> shift));
        }
      }
    }
  });
}

// NOLINTBEGIN(bugprone-exception-escape)
void ModelledTiles::load_config(const void* config) noexcept {
  TileUnit::of_thread().load_config(config);
}
void ModelledTiles::store_config(void* config) noexcept {
  TileUnit::of_thread().store_config(config);
}
void ModelledTiles::release() noexcept { TileUnit::of_thread().release(); }
void ModelledTiles::zero_tile(int tile) noexcept { TileUnit::of_thread().zero(tile); }
void ModelledTiles::load_tile(int tile, const void* rows, std::int64_t row_bytes,
                              bool streams) noexcept {
  TileUnit::of_thread().load(tile, rows, row_bytes, streams);
}
void ModelledTiles::store_tile(int tile, void* rows, std::int64_t row_bytes) noexcept {
  TileUnit::of_thread().store(tile, rows, row_bytes);
}
void ModelledTiles::multiply(void (TileUnit::*product)(int, int, int), int sums, int a,
                             int b) noexcept {
  (TileUnit::of_thread().*product)(sums, a, b);
}
// NOLINTEND(bugprone-exception-escape)

}  // namespace treadle::test
