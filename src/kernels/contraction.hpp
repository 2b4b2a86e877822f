// The contract of the contraction kernel, which every operator's products go through.
#pragma once

#include <cstddef>

#include "base/matrix.hpp"

namespace treadle {

/// How a kernel wants a factor of `depth` x `columns` laid out (for A, "columns" are its rows).
/// Columns are cut into panels of `width`, and a panel is [depth / group][width][group], padded
/// with zeros. A width of 1 is plain rows, which the kernel can read in place.
struct PanelLayout {
  DataType type;
  int width;
  int group;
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

/// Memory, as equal runs.
struct Stretch {
  const std::byte* run = nullptr;
  Index runs = 0;
  Index run_bytes = 0;
  Index run_stride = 0;
};

/// Memory that the caller needs next. The kernel fetches it a few lines at a time between its
/// multiply-adds, and leaves the cursor where it stopped.
struct Lookahead {
  const std::byte* next = nullptr;
  const std::byte* run_end = nullptr;
  Index bytes_per_turn = 0;
  Stretch current;
  Index later_count = 0;
  Stretch later[2];  ///< The last comes first.
  /// With no stretch to fetch, keep a little ahead of B, which comes from afar and is read once.
  bool leads_b = false;

  TREADLE_INLINE void begin_run() {
    next = current.run;
    run_end = current.runs > 0 ? next + current.run_bytes : next;
  }

  TREADLE_INLINE void end_run() {
    current.run += current.run_stride;
    if (--current.runs == 0 && later_count > 0) {
      __builtin_memcpy(&current, &later[--later_count], sizeof current);
    }
    begin_run();
  }
};

/// The groups of depth that a register tile covers between two turns of the lookahead.
inline constexpr int groups_per_turn = 4;

/// ReLU or a clamp, which costs a kernel next to nothing while its sums are in registers.
struct Bounds {
  bool apply = false;
  float min = 0;
  float max = 0;
};

/// sums[r, c] = the sum over terms t and k < depth of a[t][r, k] * b[t][k, c]
///              + bias[c] + residual[r, c], within the bounds
///
/// Each sum is one chain in the order of t and k, with the addends last, whatever tile it falls in.
/// The kernel reads whole groups of depth and whole vectors of B's columns, and writes only `sums`.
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
  /// Adds `sums` itself, in place of the bias and the residual. Its rows may then overlap.
  bool accumulate = false;
  Bounds bounds = {};
  const RowPlace* places = nullptr;  ///< In place of the strides, if A is plain rows.
  const Term* terms = &no_offsets;
  Index term_count = 1;
  Lookahead* lookahead = nullptr;
};

/// Copies source[k, c], of any type and strides, into panels of `width` columns. The columns are
/// padded to whole vectors.
struct Packing {
  Matrix source;
  Index depth;
  Index columns;
  Panels target;
  Index width;
  bool round_to_bf16;  ///< Even if the target is f32.
};

using PackFunction = void (*)(const Packing&);

struct ContractionKernel {
  const char* name;
  PanelLayout a;
  PanelLayout b;
  int tile_rows;
  void (*contract)(const Contraction&);
  /// If `a.width` is 1, this packs A itself as a single panel; else it packs A's transpose.
  PackFunction pack_a;
  PackFunction pack_b;

  /// The turns that a lookahead gets during a contraction of these sizes.
  TREADLE_INLINE Index turns(Index rows, Index columns, Index depth) const {
    return ceil_div(rows, tile_rows) * ceil_div(columns, b.width) *
           quotient(depth, Index{b.group} * groups_per_turn);
  }
};

}  // namespace treadle
