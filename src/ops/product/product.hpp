// The matrix product behind every operator:
//
//   output = activation(a * b + bias + residual)
//
// `plan_product` is arithmetic on shapes and strides. It may cut the output into tiles by the
// number of workers, but the order of each sum never depends on that and, with packed weights, not
// on the rows either.
#pragma once

#include "kernels/kernels.hpp"
#include "ops/integer/columns.hpp"
#include "runtime/team.hpp"

namespace treadle {

struct Product {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Math math = Math::f32;
  Matrix a = {};
  Matrix b = {};
  PackedMatrix packed = {};  ///< In place of `b`.
  Matrix bias = {};          ///< One row.
  Matrix residual = {};
  Matrix preactivation = {};
  Matrix output = {};
  Activation activation = {};
  bool differentiates = false;  ///< As in an `Epilogue`.
  bool b_is_followed = false;   ///< By a vector or more of its own tensor, which may be read.
  bool b_is_recent = false;     ///< It has just been written or read, so the cache has what fits.

  // On integer weights, which are always packed. A float A is rotated and rounded.
  ColumnLists lists = {};
  bool has_rounded_rows = false;     ///< A has the layout of `RoundedRows`.
  Quantization a_quantization = {};  ///< Of any other integer A.
  Quantization output_quantization = {};

  bool is_integer() const { return packed && packed.kernel().is_integer(); }
};

/// The sum of each column, as a product with a row of ones. It is empty if `sums` is absent.
inline Product column_sums(const Matrix& values, Index rows, Index columns, const Matrix& sums,
                           bool accumulate) {
  static constexpr float one = 1;
  return {.rows = sums ? 1 : 0,
          .columns = columns,
          .depth = rows,
          .a = {as_bytes(&one), DataType::f32, 0, 0},
          .b = values,
          .residual = accumulate ? sums : Matrix{},
          .output = sums};
}

/// sums = left^T * right, over `rows` rows: the gradient of a weight. Empty if `sums` is absent.
inline Product outer_sums(Math math, Index rows, const Matrix& left, Index left_columns,
                          const Matrix& right, Index right_columns, const Matrix& sums,
                          bool accumulate) {
  return {.rows = sums ? left_columns : 0,
          .columns = right_columns,
          .depth = rows,
          .math = math,
          .a = left.transposed(),
          .b = right,
          .residual = accumulate ? sums : Matrix{},
          .output = sums};
}

/// How the kernel gets at B.
enum class BAccess : std::uint8_t {
  packed,
  in_place,  ///< Tiles read whole vectors, so a row's last one may run on into the next rows.
  staged,    ///< Each block is packed into scratch, just before its use.
  widened,   ///< The same, from narrow packed weights to f32, or from int4 to s8.
};

struct ProductPlan {
  const KernelTable* kernels;
  const ContractionKernel* kernel;
  BAccess b_access;
  bool transposed;  ///< It computes the transpose, whose rows are contiguous.
  bool stages_a;
  bool rounds_first;   ///< All of A, in a phase of its own, since several tiles read each row.
  bool adds_residual;  ///< The kernel does, with the first block of depth.
  Bounds bounds;       ///< The activation, if the kernel applies it.
  bool has_epilogue;
  bool sums_in_output;
  bool prefetches_b;
  bool streams_rows;  ///< A and the output come from afar, and are prefetched.

  Index depth_block;
  Index staged_depth;  ///< In place, the last rows of B, whose vectors would run past its end.
  Index column_step;   ///< The columns of B that meet all rows of a tile while they are in L2.
  Index column_unit;
  Index strip_rows;  ///< Whose sums are still in L1 for the epilogue.
  Index row_blocks;
  Index column_blocks;
  Index tile_rows;  ///< Of the largest tile.
  Index tile_columns;
  Index slices;  ///< Of the depth. If there are several, a second phase adds them up.

  // Offsets into a worker's scratch.
  Index a_offset;
  Index b_offset;
  Index sums_offset;
  Index bias_offset;
  Index totals_offset;
  Index sums_stride;

  TeamNeeds needs;

  Index tiles() const { return row_blocks * column_blocks; }
  bool cuts_depth(Index depth) const { return depth_block < depth || staged_depth > 0; }
  /// Whether one row of tiles reads quantised weights, as fast as memory delivers them.
  bool streams_weights(Index rows) const {
    return b_access == BAccess::packed && is_integer(kernel->b.type) && rows <= kernel->tile_rows;
  }
  bool packs_b() const { return b_access == BAccess::staged || b_access == BAccess::widened; }
};

/// For `batch` products that differ only in their addresses.
ProductPlan plan_product(const KernelTable& kernels, const Product& product, int workers,
                         Index batch = 1);

/// For a caller that cuts the output itself, and calls `run_product_block`.
ProductPlan plan_blocks(const KernelTable& kernels, const Product& product);

/// At least the needs of any plan for up to these sizes, whatever the strides and float types.
TeamNeeds product_needs_bound(Index rows, Index columns, Index depth, int workers);

/// The rows and the columns of one of `plan.tiles()`.
inline Range rows_of_tile(const Product& product, const ProductPlan& plan, Index tile) {
  return even_part(product.rows, plan.row_blocks, tile / plan.column_blocks,
                   plan.kernel->tile_rows);
}
inline Range columns_of_tile(const Product& product, const ProductPlan& plan, Index tile) {
  return even_part(product.columns, plan.column_blocks, tile % plan.column_blocks,
                   plan.column_unit);
}

/// Runs the product's phases, with `plan.needs.shared_bytes` at `shared`.
void run_product(Worker& worker, const Product& product, const ProductPlan& plan,
                 std::byte* shared);

/// For a product that is planned inside a run, whose needs began with `product_needs_bound`.
inline void plan_and_run(Worker& worker, const KernelTable& kernels, const Product& product) {
  run_product(worker, product, plan_product(kernels, product, worker.team_size()),
              worker.shared_scratch());
}

/// Any block of the output. With packed weights, its columns start on a panel.
void run_product_block(const Product& product, const ProductPlan& plan, Range rows, Range columns,
                       std::byte* scratch);

/// One of `plan.tiles()`, for a plan of one slice. It fetches `then` rather than for the next tile.
void run_product_tile(const Product& product, const ProductPlan& plan, Index tile,
                      std::byte* scratch, const PrefetchRange& then = {});

/// The packed weights that a tile starts with.
PrefetchRange first_weights(const Product& product, const ProductPlan& plan, Index tile);

/// The same values, computed as (b^T * a^T)^T. Not with a bias or packed weights.
Product transposed(const Product& product);

}  // namespace treadle
