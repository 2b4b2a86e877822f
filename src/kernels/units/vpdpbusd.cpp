// Integer products by VPDPBUSD, which adds four depths of u8 by s8 to each lane.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {
namespace {

struct QuadMethod : IntegerMethod<QuadMethod, Isa, DataType::u8, 4> {
  TREADLE_INLINE static Vec add(Vec b_quads, Vec a_quad, Vec sum) {
    return Isa::add_byte_products(a_quad, b_quads, sum);
  }
};

}  // namespace

void add_vpdpbusd(KernelTable& table) {
  table.contractions.add(describe_integer_tiles<QuadMethod>("dpbusd", 4, table.integers.convert));
}

}  // namespace treadle::kernels::TREADLE_ISA
