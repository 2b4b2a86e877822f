#include "kernels/isa/avx512.hpp"

#include "kernels/make_table.hpp"

namespace treadle {
namespace {

struct Avx512 : kernels::Avx512Isa<Avx512> {};

}  // namespace

constinit const KernelTable avx512_kernels = kernels::make_table<Avx512>("avx512");

}  // namespace treadle
