#include "kernels/contraction_list.hpp"

#include <cstdlib>

namespace treadle {
namespace {

bool have_same_factors(const ContractionKernel& one, const ContractionKernel& other) {
  return one.form == other.form && one.a.type == other.a.type && one.a.width == other.a.width &&
         one.b.type == other.b.type && one.b_rounding == other.b_rounding;
}

bool serves(const ContractionKernel& kernel, const KernelQuery& query) {
  if (kernel.form != query.form || (query.has_plain_a && kernel.a.width != 1)) return false;
  if (!kernel.multiplies_in_f32()) return kernel.a.type == traits_of(query.math).instructions;
  return kernel.b.type == query.b_type && kernel.b_rounding == query.b_rounding;
}

}  // namespace

void ContractionList::add(const ContractionKernel& kernel) {
  int place = 0;
  while (place < count_ && !have_same_factors(kernels_[place], kernel)) ++place;
  if (place == capacity) std::abort();  // Any test of that ISA shows that the list must grow.
  if (place == count_) ++count_;
  kernels_[place] = kernel;
}

const ContractionKernel* ContractionList::find(const KernelQuery& query) const {
  for (int place = count_ - 1; place >= 0; --place) {
    if (serves(kernels_[place], query)) return &kernels_[place];
  }
  return nullptr;
}

}  // namespace treadle
