#pragma once

#include <cstdint>

namespace treadle {

/// The thread's control bits for denormals and rounding.
using FloatMode = std::uint64_t;

#if defined(__x86_64__)

inline FloatMode current_float_mode() {
  constexpr unsigned exception_flags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~exception_flags;
}
inline void set_float_mode(FloatMode mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }

#elif defined(__aarch64__)

inline FloatMode current_float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#else

inline FloatMode current_float_mode() { return 0; }
inline void set_float_mode(FloatMode) {}

#endif

/// Makes a worker round as the caller does, so that a result does not depend on who computed it.
class AdoptedFloatMode {
 public:
  explicit AdoptedFloatMode(FloatMode mode) : own_(current_float_mode()), differs_(mode != own_) {
    if (differs_) set_float_mode(mode);
  }
  ~AdoptedFloatMode() {
    if (differs_) set_float_mode(own_);
  }
  AdoptedFloatMode(const AdoptedFloatMode&) = delete;
  AdoptedFloatMode& operator=(const AdoptedFloatMode&) = delete;

 private:
  FloatMode own_;
  bool differs_;
};

}  // namespace treadle
