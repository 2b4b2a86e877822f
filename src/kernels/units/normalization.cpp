// Both passes of the norms, softmax's gradient, and sums along lines.
#include TREADLE_ISA_HEADER

#include "kernels/channel_norms.hpp"
#include "kernels/kernels.hpp"
#include "kernels/line_blocks.hpp"
#include "kernels/row_norms.hpp"
#include "kernels/softmax_gradient.hpp"

namespace treadle::kernels::TREADLE_ISA {

void add_normalization(KernelTable& table) {
  NormKernels& norms = table.norms;
  norms.normalize = RowNorms<Isa>::normalize;
  norms.normalize_gradient = RowNorms<Isa>::gradient;
  norms.measure_channels = ChannelNorms<Isa>::measure;
  norms.scale_channels = ChannelNorms<Isa>::scale;
  norms.add_channel_gradients = ChannelNorms<Isa>::add_gradients;
  norms.channel_input_gradient = ChannelNorms<Isa>::input_gradient;
  norms.softmax_gradient = softmax_gradient<Isa>;
  norms.sum_lines = LineBlocks<Isa>::sum;
  norms.scale_lines = LineBlocks<Isa>::scale;
}

}  // namespace treadle::kernels::TREADLE_ISA
