// The contract of the contraction kernels, which every operator's products go through.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/epilogue_steps.hpp"
#include "kernels/prefetcher.hpp"

namespace treadle {

/// How a layout's bytes stand for values. In both codings of 4 bits, a vector of columns holds
/// eight depths in each vector of bytes: the first four in the lower nibbles of a column's word.
enum class Coding : std::uint8_t {
  whole,
  /// Treadle's int4. A weight is the s8 (nibble - 8) * sub-scale. A group's nibbles are followed by
  /// an s8 sub-scale for each column.
  sub_scaled,
  /// A file's. A weight is the f32 (nibble - zero point) * scale. A group's nibbles are followed by
  /// an f32 scale for each column, and then by a u8 zero point for each.
  block_scaled,
};

/// How a kernel wants a factor of `depth` x `columns` laid out (for A, "columns" are its rows).
/// Columns are cut into panels of `width`, and a panel is [depth / group][width][group], padded
/// with zeros. A width of 1 is plain rows, which the kernel can read in place.
struct PanelLayout {
  DataType type;
  int width;
  int group;
  /// For each column of a group. A kernel that has them orders each vector's bytes in its own way.
  int flag_bits = 0;
  Coding coding = Coding::whole;

  /// Of one group of that many columns.
  TREADLE_INLINE constexpr Index group_bytes(Index columns = 1) const {
    const Index bytes = coding == Coding::whole ? group * element_bytes(type) : group / 2;
    return columns * bytes + columns * flag_bits / 8;
  }
  TREADLE_INLINE constexpr bool holds_integers() const {
    return is_integer(type) && coding != Coding::block_scaled;
  }
  /// The groups from one of a kernel's prefetch slots to the next.
  TREADLE_INLINE constexpr int slot_groups() const { return group < 16 ? 4 : 1; }
};

/// A factor in memory, in a kernel's layout.
struct Panels {
  std::byte* data = nullptr;
  Index group_bytes = 0;  ///< From one group of depth to the next.
  Index panel_bytes = 0;  ///< From one panel to the next.
};

/// Byte offsets into A and B of one term of the sum: a convolution has one for each tap.
struct Term {
  Index a;
  Index b;
};

constexpr Term no_offsets{0, 0};

/// Where a row is, if rows are not evenly spaced: in bytes from A, and in floats from the sums.
struct RowPlace {
  Index a;
  Index sums;
};

/// How an integer kernel ends each sum:
///
///   (sum - the row's zero point * column_sums[c]) * column_scales[c] * the row's scale
///
/// Both lists of columns are readable in whole vectors.
struct Scaling {
  const std::byte* rows = nullptr;  ///< A `Quantization` every `row_bytes`. None ends nothing.
  Index row_bytes = 0;
  const std::int32_t* column_sums = nullptr;
  const float* column_scales = nullptr;  ///< Without them, the result stays s32.
};

/// sums[r, c] = the sum over terms t and k < depth of a[t][r, k] * b[t][k, c]
///              + bias[c] + residual[r, c], within the bounds
///
/// Each sum is one chain in the order of t and k, with the addends last, whatever tile it falls in.
/// The kernel reads whole groups of depth and whole vectors of B's columns, and writes only `sums`.
///
/// An integer kernel sums in s32, modulo 2^32, and `accumulate` adds such sums. Only with the
/// `column_scales` do they become f32, and may then have addends and bounds.
struct Contraction {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Panels a = {};
  Panels b = {};
  float* sums = nullptr;
  Index sums_stride = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;  ///< It may be `sums`.
  Index residual_stride = 0;
  bool accumulate = false;    ///< Adds `sums` itself, in place of the bias and the residual.
  bool rows_overlap = false;  ///< In `sums`, so they accumulate in turn. For an f32 B alone.
  Bounds bounds = {};
  const RowPlace* places = nullptr;  ///< In place of the strides, if A is plain rows.
  const Term* terms = &no_offsets;
  Index term_count = 1;
  Prefetcher* prefetcher = nullptr;
  const Scaling* scaling = nullptr;  ///< An integer kernel needs one.
};

/// Copies source[k, c], of any type and strides, into panels of `width` columns. The columns are
/// padded to whole vectors.
struct Packing {
  Matrix source;
  Index depth;
  Index columns;
  Panels target;
  Index width;
  DataType rounding = DataType::f32;    ///< As in a `Conversion`.
  std::int32_t* column_sums = nullptr;  ///< An integer kernel writes them, in whole vectors.
};

/// Copies weights of 4 bits into another kernel's panels: as s8 if sub-scaled, and otherwise as
/// f32.
struct Widening {
  Panels source;
  Index depth;
  Index columns;
  Panels target;
  PanelLayout layout;  ///< The target's.
};

inline constexpr int narrow_columns = 4;

enum class KernelForm : std::uint8_t {
  /// A register tile of sums, with a column of B in each lane.
  tiles,
  /// The same with `narrow_columns` in each vector, and a group of depth for each. They read
  /// nothing of A past the depth. Each lane of a column is a chain of its own.
  narrow_tiles,
  /// Dot products, with a step of depth in each lane, for few rows or few columns. They read both
  /// factors in place, and nothing past the depth. Their sums run in another order than a tile's,
  /// and of a `Contraction`'s options they take only the bias, `accumulate` and the prefetcher.
  dots,
};

/// All that an operator needs to know of a kernel.
struct ContractionKernel {
  const char* name;
  KernelForm form;
  PanelLayout a;  ///< Its type is the one that the kernel multiplies in.
  PanelLayout b;
  DataType b_rounding = DataType::f32;  ///< Applied to B as it is read.
  DataType sum_type = DataType::f32;
  int lanes;
  int tile_rows;
  float speed = 1;                  ///< Its multiply-adds for each of the f32 kernel's.
  bool needs_contiguous_a = false;  ///< Others can step through A's depth by any stride.

  /// Only a worker of `run_team` may call it, since that gives the thread its state back.
  void (*contract)(const Contraction&);
  /// Converts rows of A. The target's `row_stride` is the room for each, whatever `a.width` is.
  void (*pack_a)(const Conversion&);
  /// Dot products have none, since their B is plain columns.
  /// For sub-scaled weights, it rounds the rows that `scale_weights` left. Block-scaled ones are
  /// only moved, which needs no kernel.
  void (*pack_b)(const Packing&) = nullptr;
  void (*widen_b)(const Widening&) = nullptr;  ///< Of weights in 4 bits.

  TREADLE_INLINE bool is_dot() const { return form == KernelForm::dots; }
  TREADLE_INLINE bool is_integer() const { return sum_type == DataType::s32; }
  TREADLE_INLINE bool multiplies_in_f32() const { return a.type == DataType::f32; }

  /// The most depth for which the rows of a tile of A stay in L1.
  TREADLE_INLINE Index cached_depth() const {
    return quotient(tile_rows > 16 ? kib : 2 * kib, element_bytes(a.type));
  }

  /// How often a contraction of these sizes calls `Prefetcher::prefetch_next`.
  TREADLE_INLINE Index prefetch_slots(Index rows, Index columns, Index depth) const {
    if (is_dot()) return ceil_div(rows, tile_rows) * columns;
    return ceil_div(rows, tile_rows) * ceil_div(columns, b.width) *
           quotient(depth, Index{b.group} * b.slot_groups());
  }
};

}  // namespace treadle
