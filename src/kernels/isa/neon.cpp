#include "kernels/isa/neon.hpp"

#include "kernels/make_table.hpp"

namespace treadle {
namespace {

struct Neon : kernels::NeonIsa<Neon> {};

}  // namespace

constinit const KernelTable neon_kernels = kernels::make_table<Neon>("neon");

}  // namespace treadle
