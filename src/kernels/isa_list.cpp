#include "kernels/isa_list.hpp"

namespace treadle {

KernelTable make_table(CpuFeatures features) {
  KernelTable table{};
  for (const IsaEntry& entry : isa_list()) {
    if (!entry.runs_on(features)) continue;
    table.name = entry.name;
    for (AddKernels* add_kernels : entry.units) add_kernels(table);
  }
  table.widens_for_free =
      (features & feature::avx2) != 0 && (features & feature::conversion_pipes) != 0;
  table.unprefetched_bytes = (features & feature::fast_l3) != 0 ? 12 * kib * kib : 768 * kib;
  return table;
}

}  // namespace treadle
