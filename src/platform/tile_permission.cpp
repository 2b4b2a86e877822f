#include "platform/tile_permission.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace treadle {

bool request_tile_permission() {
#ifdef __x86_64__
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr long tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

}  // namespace treadle
