// The kernels with no product: recurrent cells, norms, pooling, chains and resizing.
#include TREADLE_ISA_HEADER

#include "kernels/cells.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/interpolate.hpp"
#include "kernels/kernels.hpp"
#include "kernels/norms.hpp"
#include "kernels/pool.hpp"
#include "kernels/softmax.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_vector(KernelTable& table) {
  table.cell_forward = Cells<Isa>::forward;
  table.cell_backward = Cells<Isa>::backward;
  table.dropout = Cells<Isa>::dropout;
  table.norms = {.normalize = Norms<Isa>::normalize,
                 .softmax = Softmax<Isa>::along_rows,
                 .sum_lines = Norms<Isa>::sum_lines,
                 .scale_lines = Norms<Isa>::scale_lines,
                 .weigh_scores = Softmax<Isa>::weigh_scores};
  table.pool = Pooling<Isa>::run;
  table.apply = Elementwise<Isa>::apply;
  table.interpolate = interpolate<Isa>;
}

}  // namespace treadle::kernels::TREADLE_ISA
