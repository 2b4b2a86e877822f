// The contracts of the kernels that bring values to 8 bits. They give the same bits on every ISA.
#pragma once

#include "kernels/epilogue_steps.hpp"

namespace treadle {

/// Rows are rotated in blocks of this many depths, and their ends in smaller ones.
inline constexpr int rotation_block = 64;
inline constexpr int least_rotation_block = 8;

/// Treadle's own weights have *safe pairs*: if those at depths 2i and 2i + 1 sum to more than this
/// in size, they are even. So are then the three other pairs of their group that lie a multiple of
/// four depths away. That adds about a tenth to the squared error, and lets x86 CPUs without VNNI
/// multiply them exactly in three instructions rather than four.
inline constexpr int safe_pair_sum = 128;
inline constexpr int safe_pair_group = 16;

/// In int4, this many neighbouring weights share a sub-scale, whose size is at most the largest. So
/// every weight is still an s8.
inline constexpr int sub_scale_group = 16;
inline constexpr int largest_sub_scale = 15;

/// A block-scaled layout has a scale and a zero point for every this many depths.
inline constexpr int scale_block = 32;

/// What a byte of this type is moved by, to stand for the same value as an s8.
TREADLE_INLINE constexpr int offset_of(DataType type) { return type == DataType::u8 ? 128 : 0; }

inline constexpr Index least_rounding_buffer = 2 * kib;

/// Rounds each row by a scale of its own. A row that is not finite gets a scale of NaN.
struct RowRounding {
  Index rows;
  Index depth;
  /// Rows are padded with zeros to this depth, and multiplied by an orthogonal matrix that spreads
  /// each value over many depths. That leaves the product of two rows as it is. 0 rotates nothing.
  Index rotated_depth;
  Matrix source;  ///< f32 rows.
  Matrix target;  ///< u8 or s8 rows, with room for whole blocks.
  /// Receives a `Quantization` for each row, as far apart as the target's rows.
  std::byte* scales;
  float* buffer;  ///< For one row in whole blocks, and at least `least_rounding_buffer` long.
};

/// Both are NaN if a value is not finite.
struct ValueRange {
  float least = 0;
  float greatest = 0;
};

/// target = round(source * factor) + zero_point, saturated. NaN becomes the zero point.
struct AffineRounding {
  Index rows;
  Index columns;
  Matrix source;  ///< f32 rows.
  Matrix target;  ///< u8 or s8 rows.
  float factor;
  std::int32_t zero_point;
};

struct IntegerKernels {
  /// From u8 or s8 to either or to s16, with any strides. Values move with `offset_of` each type.
  /// A type may also be copied as it is.
  void (*convert)(const Conversion&);
  void (*round_activations)(const RowRounding&);
  /// To s8 with safe pairs.
  void (*round_weights)(const RowRounding&);
  /// For int4: to f32 rows, which are divided by their scales but not yet rounded.
  void (*scale_weights)(const RowRounding&);
  /// Widens a range to take in these f32 rows.
  void (*find_range)(Index rows, Index columns, const Matrix& values, ValueRange& range);
  void (*quantize)(const AffineRounding&);
};

}  // namespace treadle
