// How a product gets at B, and with that which kernel it asks for.
#pragma once

#include "ops/product/product.hpp"

namespace treadle {

/// The kernel whose layout packed weights take. It follows from the spec and the ISA alone.
const ContractionKernel& kernel_for_packing(const KernelTable& kernels, Math math,
                                            DataType weight_type,
                                            KernelForm form = KernelForm::tiles);

/// About how many vector instructions a kernel of tiles spends on each row, over that many terms.
Index instructions_per_row(const ContractionKernel& kernel, Index depth, Index columns,
                           Index terms = 1);

/// Narrow tiles, if the ISA has them and they beat the query's kernel, and otherwise that.
const ContractionKernel& select_tiles(const KernelTable& kernels, const KernelQuery& query,
                                      Index depth, Index columns, Index terms = 1);

/// Whether dot products beat that kernel, because the columns would leave much of a vector unused.
bool suits_dots(const ContractionKernel& tiles, Index depth, Index columns);

struct KernelChoice {
  const ContractionKernel& kernel;
  BAccess access;
};

KernelChoice choose_kernel(const KernelTable& kernels, const Product& product);

/// The last rows of a plain B, from which whole vectors would run past its end. To stage just those
/// takes a second pass over the sums. If the depth is too short to repay that, it gives none.
Index rows_to_stage(const Product& product, Index lanes);

}  // namespace treadle
