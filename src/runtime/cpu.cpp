#include "runtime/cpu.hpp"

#include <cstdlib>
#include <string_view>

#include "base/fail.hpp"
#include "kernels/isa_list.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

/// TREADLE_MAX_ISA hides the instructions of the ISAs after its own.
/// Another architecture's hides none.
CpuFeatures allowed_features() {
  constexpr CpuFeatures all = ~CpuFeatures{};
  const char* cap = std::getenv("TREADLE_MAX_ISA");
  if (cap == nullptr || *cap == '\0') return all;
  std::string names;
  CpuFeatures allowed = feature::conversion_pipes;
  for (const IsaEntry& entry : isa_list()) {
    allowed |= entry.features;
    if (entry.name == std::string_view(cap)) return entry.units.empty() ? all : allowed;
    names += join(names.empty() ? "" : &entry == &isa_list().back() ? " or " : ", ", entry.name);
  }
  fail("TREADLE_MAX_ISA is \"", cap, "\", expected ", names);
}

}  // namespace

const KernelTable& active_kernels() {
  static const KernelTable table = make_table(detect_cpu_features() & allowed_features());
  return table;
}

std::string_view isa() { return active_kernels().name; }

}  // namespace treadle
