#include "runtime/cpu.hpp"

#include <cstdlib>
#include <string_view>

#include "base/fail.hpp"
#include "kernels/isa_list.hpp"
#include "platform/tile_permission.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

/// TREADLE_MAX_ISA hides the instructions of the ISAs after its own.
/// Another architecture's hides none.
CpuFeatures allowed_features() {
  // AMX's kernels have not run on hardware, so they have to be asked for.
  constexpr CpuFeatures all = ~feature::amx;
  const char* cap = std::getenv("TREADLE_MAX_ISA");
  if (cap == nullptr || *cap == '\0') return all;
  CpuFeatures allowed = feature::traits;
  for (const IsaEntry& entry : isa_list()) {
    allowed |= entry.features;
    if (entry.name == std::string_view(cap)) return entry.units.empty() ? all : allowed;
  }
  std::string names;
  for (const IsaEntry& entry : isa_list()) {
    names += join(names.empty() ? "" : &entry == &isa_list().back() ? " or " : ", ", entry.name);
  }
  fail("TREADLE_MAX_ISA is \"", cap, "\", expected ", names);
}

KernelTable best_table() {
  CpuFeatures features = detect_cpu_features() & allowed_features();
  if ((features & feature::amx) != 0 && !request_tile_permission()) features &= ~feature::amx;
  return make_table(features);
}

}  // namespace

const KernelTable& active_kernels() {
  static const KernelTable table = best_table();
  return table;
}

std::string_view isa() { return active_kernels().name; }

}  // namespace treadle
