#pragma once

#include "ops/product/product.hpp"

namespace treadle {

/// Cuts a plan's tiles further, until its workers can share `repeats` such products evenly.
void share_among_workers(const Product& product, Index repeats, ProductPlan& plan);

}  // namespace treadle
