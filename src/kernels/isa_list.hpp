// The ISAs of isa_list.cmake, from which a CPU's table is put together.
#pragma once

#include <span>

#include "kernels/kernels.hpp"
#include "platform/cpu_features.hpp"

namespace treadle {

/// The one function that a unit of `kernels/units/` exports. It enters the unit's kernels.
using AddKernels = void(KernelTable&);

struct IsaEntry {
  const char* name;
  CpuFeatures features;                ///< All that it needs.
  std::span<AddKernels* const> units;  ///< None if this build goes without it.

  bool runs_on(CpuFeatures cpu) const { return !units.empty() && (features & ~cpu) == 0; }
};

/// Each is preferred to those before it.
std::span<const IsaEntry> isa_list();

/// Each ISA that these features allow enters its kernels, over those of the ISAs before it. So an
/// extension compiles only the loops that it improves, and borrows the rest.
KernelTable make_table(CpuFeatures features);

}  // namespace treadle
