#pragma once

#include <thread>

namespace treadle {

/// Spins for some tens of microseconds, which is about what a sleep and a wake-up would cost.
/// Returns whether the condition came true.
template <class Condition>
bool spin_briefly(const Condition& ready) {
  constexpr int turns = 2000;
  for (int turn = 0; turn < turns; ++turn) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` takes no time on Neoverse cores.
#endif
  }
  return false;
}

/// Waits for a thread that is at work, giving it this core if that takes long.
template <class Condition>
void wait_until(const Condition& ready) {
  if (spin_briefly(ready)) return;
  while (!ready()) std::this_thread::yield();
}

}  // namespace treadle
