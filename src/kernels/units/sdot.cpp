// Integer products by SDOT, which adds four depths of s8 by s8 to each lane.
#include "kernels/isa/neon_dot.hpp"

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::neon_dot {
namespace {

struct QuadMethod : IntegerMethod<QuadMethod, Isa, DataType::s8, 4> {
  TREADLE_INLINE static float load_a(const void* address) { return Isa::load_factor(address); }
  TREADLE_INLINE static Vec add(Vec b_quads, float a_quad, Vec sum) {
    return Isa::add_byte_products(a_quad, b_quads, sum);
  }
};

}  // namespace

void add_sdot(KernelTable& table) {
  table.contractions.add(describe_integer_tiles<QuadMethod>("sdot", 4, table.integers.convert));
}

}  // namespace treadle::kernels::neon_dot
