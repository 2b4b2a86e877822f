#include "ops/conv/bias_gradient.hpp"

#include <algorithm>

#include "ops/conv/slices.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

BiasGradient::BiasGradient(const KernelTable& kernels, const Coordinates& size, Index channels,
                           int workers)
    : kernels_(kernels),
      boxes_(size, 256, 256),
      blocks_(channels, 16, 64),
      slice_floats_(round_up(channels, 16)),
      slices_(count_slices(boxes_, 1, slice_floats_ * 4)),
      needs_{workers_for(double(volume(size)) * double(channels) / 4, workers),
             slices_ * slice_floats_ * 4, volume(boxes_.largest()) * blocks_.largest() * 4} {}

void BiasGradient::run(Worker& worker, const Source& gradient, const Matrix& bias_gradient,
                       bool accumulate, const Image& residual_gradient) const {
  if (!bias_gradient && !residual_gradient) return;
  const Image partial = Image::dense(worker.shared_scratch(), {slices_, 1, 1, 1}, slice_floats_);
  worker.phase(slices_ * blocks_.count(), [&](Index tile) {
    const Index slice = tile / blocks_.count();
    const Range channels = blocks_.at(tile % blocks_.count());
    float* sums = partial.floats({slice, 0, 0, 0}) + channels.begin;
    std::fill_n(sums, channels.size(), 0.0F);
    const Range boxes = even_part(boxes_.count(), slices_, slice);
    for (Index index = boxes.begin; index < boxes.end; ++index) {
      const Box box = boxes_.at(index);
      const Source source = gradient.from(box.corner, channels.begin);
      Image values = source.image;
      if (!source.has_f32_pixels() || channels.size() % kernels_.lanes != 0 ||
          values.even_axes(box.size) < pixel_axes) {
        values = Image::dense(worker.own_scratch(), box.size, blocks_.largest());
        source.copy(kernels_, box.size, channels.size(), values);
      }
      if (residual_gradient) {
        Source{values}.copy(kernels_, box.size, channels.size(),
                            residual_gradient.from(box.corner, channels.begin));
      }
      static constexpr float one = 1;
      const ContractionKernel& kernel = kernels_.select();
      kernel.contract({.rows = 1,
                       .columns = channels.size(),
                       .depth = volume(box.size),
                       .a = {as_bytes(&one), 0, 0},
                       .b = b_in_place(kernel, values.rows(box.size)),
                       .sums = sums,
                       .accumulate = true});
    }
  });
  if (!bias_gradient) return;
  const Image target{bias_gradient.data, bias_gradient.type, {}, bias_gradient.column_stride};
  worker.phase(blocks_.count(), [&](Index block) {
    const Range channels = blocks_.at(block);
    add_slices(kernels_, {1, 1, 1, 1}, channels.size(), partial.from({}, channels.begin), slices_,
               slice_floats_ * 4, target.from({}, channels.begin), accumulate);
  });
}

}  // namespace treadle
