#include "support/quantize_reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "ops/integer/rounded_rows.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

void rotate_block(std::span<float> block, double shrinkage) {
  const auto size = static_cast<float>(1 / std::sqrt(double(block.size())) / shrinkage);
  for (std::size_t k = 0; k < block.size(); ++k) {
    const int bent = (k % 4 == 3) + (k / 4 % 4 == 3) + (k / 16 == 3);
    block[k] *= bent % 2 == 0 ? size : -size;
  }
  for (std::size_t distance = 1; distance < block.size(); distance *= 2) {
    for (std::size_t k = 0; k < block.size(); ++k) {
      if ((k & distance) != 0) continue;
      const float other = block[k + distance];
      block[k + distance] = block[k] - other;
      block[k] += other;
    }
  }
}

void mix_blocks(std::span<float> row, std::size_t first, std::size_t count) {
  std::vector<float> across(count);
  for (std::size_t k = 0; k < 64; ++k) {
    for (std::size_t i = 0; i < count; ++i) across[i] = row[(first + i) * 64 + k];
    rotate_block(across, 1);
    for (std::size_t i = 0; i < count; ++i) row[(first + i) * 64 + k] = across[i];
  }
}

void rotate_row(std::span<float> row) {
  for (std::span rest(row); !rest.empty();) {
    const std::size_t size = std::min<std::size_t>(64, std::bit_floor(rest.size()));
    rotate_block(rest.first(size), 32);
    rest = rest.subspan(size);
  }
  const std::size_t blocks = row.size() / 64;
  const std::size_t count = std::min<std::size_t>(8, std::bit_floor(blocks));
  if (count < 2) return;
  if (blocks % count != 0) mix_blocks(row, blocks - count, count);
  for (std::size_t first = 0; first + count <= blocks; first += count)
    mix_blocks(row, first, count);
}

/// Of the pair at `first`, and the other three of its group.
bool must_be_even(std::span<const float> steps, std::size_t first) {
  for (std::size_t k = first / 16 * 16 + first % 4; k < first / 16 * 16 + 16; k += 4) {
    if (k < steps.size() && std::abs(std::rint(steps[k]) + std::rint(steps[k + 1])) > 128) {
      return true;
    }
  }
  return false;
}

float nibble_for(float steps) { return std::rint(std::clamp(steps, -8.0F, 7.0F)); }

/// Of those that put the largest value near either end of the nibbles, the one that errs least.
float sub_scale_for(std::span<const float> group) {
  const auto [least, greatest] = std::ranges::minmax(group);
  const float extreme = greatest > -least ? greatest : least;
  std::pair best{INFINITY, 0.0F};
  for (const auto& [end, shift] :
       {std::pair{-8.0F, 0.0F}, {-8, 1}, {-8, -1}, {-8, 2}, {7, 0}, {7, 1}, {7, -1}}) {
    const float size = std::rint(std::clamp(std::abs(extreme / end) + shift, 1.0F, 15.0F));
    const float sub_scale = (extreme > 0) == (end > 0) ? size : -size;
    float error = 0;
    for (const float value : group) {
      const float steps = value * (1 / sub_scale);
      error += (steps - nibble_for(steps)) * (steps - nibble_for(steps));
    }
    if (error * (size * size) < best.first) best = {error * (size * size), sub_scale};
  }
  return best.second;
}

void round_to_nibbles(std::span<float> row) {
  for (std::size_t first = 0; first < row.size(); first += 16) {
    const std::span group = row.subspan(first, std::min<std::size_t>(16, row.size() - first));
    const float sub_scale = sub_scale_for(group);
    for (float& value : group) value = nibble_for(value * (1 / sub_scale)) * sub_scale;
  }
}

}  // namespace

RoundedMatrix::RoundedMatrix(const Values& values, Index rows, Index depth, Kind kind)
    : padded_depth(rotated_depth(depth)) {
  const bool is_weight = kind != Kind::rows_of_a;
  const float count = kind == Kind::int4_weight ? 120 : is_weight ? 126 : 127;
  for (Index r = 0; r < rows; ++r) {
    std::vector<float> row(values.begin() + r * depth, values.begin() + (r + 1) * depth);
    row.resize(padded_depth);
    rotate_row(row);
    float largest = 0x1p-119F;
    for (const float value : row) largest = std::max(largest, std::abs(value));
    scales.push_back(largest / count * (is_weight ? 32.0F * 32 : 1.0F));
    for (float& value : row) value *= count * (1 - 0x1p-20F) / largest;
    if (kind == Kind::int4_weight) round_to_nibbles(row);
    for (std::size_t k = 0; k < row.size(); ++k) {
      const float unit = kind == Kind::int8_weight && must_be_even(row, k / 2 * 2) ? 2 : 1;
      integers.push_back(unit * std::rint(row[k] / unit));
    }
  }
}

Values quantized_product(const Values& input, const Values& weight, Index rows, Index depth,
                         Index columns, Quantize quantize) {
  using enum RoundedMatrix::Kind;
  const RoundedMatrix a(input, rows, depth, rows_of_a);
  const RoundedMatrix b(weight, columns, depth,
                        quantize == Quantize::int4 ? int4_weight : int8_weight);
  Values sums = multiply(a.integers, transpose(b.integers, columns, b.padded_depth), rows,
                         a.padded_depth, columns);
  for (Index i = 0; i < rows * columns; ++i) {
    sums[i] = static_cast<float>(sums[i]) * b.scales[i % columns] * a.scales[i / columns];
  }
  return sums;
}

double relative_distance(const Values& actual, const Values& expected) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += (actual.at(i) - expected[i]) * (actual.at(i) - expected[i]);
    size += expected[i] * expected[i];
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace treadle::test
