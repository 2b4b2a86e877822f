// Integer products by SDOT, which adds four depths of s8 by s8 to each lane.
#include "kernels/isa/neon_dot.hpp"

#include "kernels/block_scaled.hpp"
#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"
#include "kernels/sub_scaled.hpp"

namespace treadle::kernels::neon_dot {
namespace {

struct QuadMethod : IntegerMethod<QuadMethod, Isa, DataType::s8, 4> {
  TREADLE_INLINE static float load_a(const void* address) { return Isa::load_factor(address); }
  TREADLE_INLINE static Vec add(Vec b_quads, float a_quad, Vec sum) {
    return Isa::add_byte_products(a_quad, b_quads, sum);
  }
};

struct QuadDots {
  using Isa = neon_dot::Isa;
  using Vec = Isa::Vec;

  template <int Quads>
  TREADLE_INLINE static Vec of_block(const std::byte* a, const Vec (&b)[Quads]) {
    Vec sum{};
    TREADLE_UNROLL
    for (Index i = 0; i < Quads; ++i) {
      sum = Isa::add_byte_products(Isa::load_factor(a + 4 * i), b[i], sum);
    }
    return sum;
  }

  TREADLE_INLINE static Vec load_sub_scales(const std::byte* address) {
    return bits_as<Vec>(bits_as<Isa::Integers>(Isa::load_short_pairs(address)) >> 16);
  }
  TREADLE_INLINE static Vec add_group(const std::byte* a, const Vec (&b)[4], Vec sub_scales,
                                      Vec sum) {
    const auto products = bits_as<Isa::Words>(of_block(a, b)) * bits_as<Isa::Words>(sub_scales);
    return Isa::add_words(sum, bits_as<Vec>(products));
  }
};

}  // namespace

void add_sdot(KernelTable& table) {
  table.contractions.add(describe_integer_tiles<QuadMethod>("sdot", 4, table.integers.convert));
  // The layouts are plain NEON's, which lends its packers.
  ContractionKernel sub_scaled = *table.contractions.find({.coding = Coding::sub_scaled});
  sub_scaled.name = "sdot_int4";
  sub_scaled.speed = 2;
  sub_scaled.contract = Contractor<SubScaledMethod<QuadDots>>::contract;
  table.contractions.add(sub_scaled);
  table.contractions.add(describe_rounded_blocks<QuadDots>("sdot_blocks", 2));
}

}  // namespace treadle::kernels::neon_dot
