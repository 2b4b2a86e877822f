// How a product gets at B, and with that which kernel it asks for.
#pragma once

#include "ops/product/product.hpp"

namespace treadle {

/// The kernel whose layout packed weights take. It follows from the spec and the ISA alone.
const ContractionKernel& kernel_for_packing(const KernelTable& kernels, Math math,
                                            DataType weight_type,
                                            KernelForm form = KernelForm::tiles);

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
