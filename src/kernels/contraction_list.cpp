#include "kernels/contraction_list.hpp"

#include <algorithm>
#include <cstdlib>

namespace treadle {
namespace {

bool have_same_factors(const ContractionKernel& one, const ContractionKernel& other) {
  return one.form == other.form && one.a.type == other.a.type && one.a.width == other.a.width &&
         one.b.type == other.b.type && one.b_rounding == other.b_rounding &&
         one.b.flag_bits == other.b.flag_bits && one.b.coding == other.b.coding;
}

bool serves(const ContractionKernel& kernel, const KernelQuery& query) {
  if (kernel.form != query.form || (query.has_plain_a && kernel.a.width != 1)) return false;
  if (kernel.b.coding != query.coding) return false;
  if (query.coding != Coding::whole) return query.rounds_blocks == (kernel.a.flag_bits > 0);
  if (kernel.is_integer() || is_integer(query.b_type)) {
    return kernel.b.type == query.b_type && (query.has_safe_pairs || kernel.b.flag_bits == 0);
  }
  if (!kernel.multiplies_in_f32()) return kernel.a.type == traits_of(query.math).instructions;
  return kernel.b.type == query.b_type && kernel.b_rounding == query.b_rounding;
}

}  // namespace

void ContractionList::add(const ContractionKernel& kernel) {
  ContractionKernel* end = std::remove_if(kernels_, kernels_ + count_, [&](const auto& other) {
    return have_same_factors(other, kernel);
  });
  if (end == kernels_ + capacity) std::abort();  // Any test of that ISA shows that it must grow.
  *end = kernel;
  count_ = static_cast<int>(end - kernels_) + 1;
}

const ContractionKernel* ContractionList::find(const KernelQuery& query) const {
  for (int place = count_ - 1; place >= 0; --place) {
    if (serves(kernels_[place], query)) return &kernels_[place];
  }
  return nullptr;
}

}  // namespace treadle
