// A `Product` on integer weights. The functions of product.hpp lead here.
//
//   for each tile of the output, on any worker
//     round or convert its rows of A, unless they lie as the kernel reads them
//     for each step of the tile's columns
//       for each block of depth: B's block is in L2, widened if need be, and the sums stay s32
//         contract, and with the last block scale and finish
//
// The sums are exact, so no cut changes a bit of the result.
#pragma once

#include "ops/product/product.hpp"

namespace treadle {

ProductPlan plan_integer_product(const KernelTable& kernels, const Product& product, int workers,
                                 Index batch);

/// At least the needs of any plan for up to that many rows, on weights up to this size.
TeamNeeds integer_needs_bound(const KernelTable& kernels, const Product& weights, Index rows,
                              int workers);

/// A block of at most `plan.tile_rows`.
void run_integer_block(const Product& product, const ProductPlan& plan, Range rows, Range columns,
                       std::byte* scratch, const PrefetchRange& then = {});

PrefetchRange first_integer_weights(const Product& product, const ProductPlan& plan, Range columns);

/// One phase, into the layout of `rounder`.
void round_in_parallel(Worker& worker, const RowRounder& rounder, Index rows, const Matrix& source,
                       const Matrix& target);

}  // namespace treadle
