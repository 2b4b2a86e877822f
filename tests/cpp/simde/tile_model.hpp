// A model of AMX's tile unit with palette 1, after Intel's Software Developer's Manual: volume 2,
// the instructions' pages and the exception classes AMX-E1 to AMX-E6.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace treadle::test {

/// Thrown wherever the hardware raises #GP, #UD or #NM.
struct TileFault : std::logic_error {
  using std::logic_error::logic_error;
};

class TileUnit {
 public:
  using Config = std::array<std::uint8_t, 64>;

  struct Counts {
    std::int64_t configurations = 0;
    std::int64_t loads = 0;
    std::int64_t streams = 0;  ///< The loads with the T1 hint, which `loads` leaves out.
    std::int64_t stores = 0;
    std::int64_t products = 0;
  };

  /// Until the process has Linux's permission, only the configuration may be touched.
  explicit TileUnit(bool (*is_permitted)()) : is_permitted_(is_permitted) {}

  /// The one that the kernels of this thread run on.
  static TileUnit& of_thread();
  /// Stands for Linux's answer to a request for permission.
  static bool request_permission();

  void load_config(const void* config);
  void store_config(void* config) const;
  void release();
  void zero(int tile);
  void load(int tile, const void* rows, std::int64_t row_bytes, bool streams = false);
  void store(int tile, void* rows, std::int64_t row_bytes);
  void add_bf16_products(int sums, int a, int b);
  void add_byte_products(int sums, int a, int b);

  Counts counts;

 private:
  struct Shape {
    int rows;
    int row_bytes;
  };
  using Row = std::array<std::uint32_t, 16>;
  using Tile = std::array<Row, 16>;

  Shape shape_of(int tile) const;
  Shape whole_words_of(int tile) const;
  int take_start_row(const Shape& shape);
  /// Calls `add(sums, a, b, words of a, words of sums)` on each row.
  template <class Add>
  void multiply(int sums, int a, int b, const Add& add);

  bool (*is_permitted_)();
  Config config_{};
  std::array<Tile, 8> tiles_{};
};

/// `kernels::TileInstructions`, on the thread's model. A fault ends the process with its message.
struct ModelledTiles {
  static void load_config(const void* config) noexcept;
  static void store_config(void* config) noexcept;
  static void release() noexcept;

  template <int Tile>
  [[gnu::always_inline]] static void zero() {
    zero_tile(Tile);
  }
  template <int Tile>
  [[gnu::always_inline]] static void load(const void* rows, std::int64_t row_bytes) {
    load_tile(Tile, rows, row_bytes, false);
  }
  template <int Tile>
  [[gnu::always_inline]] static void stream(const void* rows, std::int64_t row_bytes) {
    load_tile(Tile, rows, row_bytes, true);
  }
  template <int Tile>
  [[gnu::always_inline]] static void store(void* rows, std::int64_t row_bytes) {
    store_tile(Tile, rows, row_bytes);
  }
  template <int Sums, int A, int B>
  [[gnu::always_inline]] static void add_bf16_products() {
    multiply(&TileUnit::add_bf16_products, Sums, A, B);
  }
  template <int Sums, int A, int B>
  [[gnu::always_inline]] static void add_byte_products() {
    multiply(&TileUnit::add_byte_products, Sums, A, B);
  }

 private:
  static void zero_tile(int tile) noexcept;
  static void load_tile(int tile, const void* rows, std::int64_t row_bytes, bool streams) noexcept;
  static void store_tile(int tile, void* rows, std::int64_t row_bytes) noexcept;
  static void multiply(void (TileUnit::*product)(int, int, int), int sums, int a, int b) noexcept;
};

}  // namespace treadle::test
