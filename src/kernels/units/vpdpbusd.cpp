// Integer products by VPDPBUSD.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_vpdpbusd(KernelTable& table) {
  table.contractions.add(
      describe_integer_tiles<QuadMethod<Isa>>("dpbusd", 4, table.integers.convert));
}

}  // namespace treadle::kernels::TREADLE_ISA
