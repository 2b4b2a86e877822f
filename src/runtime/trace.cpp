#include "runtime/trace.hpp"

#include <cstdio>
#include <cstdlib>

#include "treadle/runtime.hpp"

namespace treadle {

std::atomic<bool>& is_verbose() {
  static std::atomic<bool> verbose = [] {
    const char* variable = std::getenv("TREADLE_VERBOSE");
    const std::string_view value = variable == nullptr ? "" : variable;
    return !value.empty() && value != "0";
  }();
  return verbose;
}

Trace::Trace() : enabled_(is_verbose()) {
  if (enabled_) start_ = std::chrono::steady_clock::now();
}

void Trace::print(std::string_view call, const std::string& details) const {
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start_;
  const std::string line = join("treadle: ", call, " isa=", isa(), " ", details);
  std::fprintf(stderr, "%s ms=%.4f\n", line.c_str(), time.count());
}

}  // namespace treadle
