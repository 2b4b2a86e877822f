// Pooling, its gradients and its indices.
#include TREADLE_ISA_HEADER

#include "kernels/index_convert.hpp"
#include "kernels/kernels.hpp"
#include "kernels/pool.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_pooling(KernelTable& table) {
  table.pool = Pooling<Isa>::forward;
  table.pool_gradient = Pooling<Isa>::gradient;
  table.convert_indices = IndexConverter<Isa>::convert;
}

}  // namespace treadle::kernels::TREADLE_ISA
