// What attention needs to train, beside its products.
#include TREADLE_ISA_HEADER

#include "kernels/attention.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_attention(KernelTable& table) {
  using Weights = AttentionWeights<Isa>;
  table.attention = {.drop = Weights::drop,
                     .log_sum_exp = Weights::log_sum_exp,
                     .dot_rows = Weights::dot_rows,
                     .score_gradients = Weights::score_gradients};
}

}  // namespace treadle::kernels::TREADLE_ISA
