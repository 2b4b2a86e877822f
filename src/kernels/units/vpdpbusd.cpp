// Integer products by VPDPBUSD.
#include TREADLE_ISA_HEADER

#include "kernels/block_scaled.hpp"
#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {
namespace {

struct QuadDots {
  using Isa = TREADLE_ISA::Isa;

  TREADLE_INLINE static Isa::Vec of_block(const std::byte* a, const Isa::Vec (&nibbles)[8]) {
    Isa::Vec sum{};
    TREADLE_UNROLL
    for (Index i = 0; i < 8; ++i) {
      sum = Isa::add_byte_products(nibbles[i], broadcast_word<Isa>(a + 4 * i), sum);
    }
    return sum;
  }
};

}  // namespace

void add_vpdpbusd(KernelTable& table) {
  table.contractions.add(
      describe_integer_tiles<QuadMethod<Isa>>("dpbusd", 4, table.integers.convert));
  table.contractions.add(describe_rounded_blocks<QuadDots>("dpbusd_blocks", 2.5F));
}

}  // namespace treadle::kernels::TREADLE_ISA
