#include "ops/elementwise/loops.hpp"

#include <algorithm>
#include <cstdlib>

namespace treadle {

Loops::Loops(std::span<const ConstTensorView> inputs, const TensorView& output)
    : tensors_(static_cast<int>(inputs.size()) + 1), elements_(1) {
  const int last = tensors_ - 1;
  for (int i = 0; i < last; ++i) {
    data_[i] = as_bytes(inputs[i].data);
    types_[i] = inputs[i].type;
  }
  data_[last] = as_bytes(output.data);
  types_[last] = output.type;
  for (const Index size : output.shape) elements_ *= size;
  if (elements_ == 0) return;

  for (int axis = output.shape.rank() - 1; axis >= 0; --axis) {
    if (output.shape[axis] == 1) continue;
    int place = rank_++;
    const Index stride = output.strides[axis];
    for (; place > 0 && std::abs(axes_[place - 1].strides[last]) > std::abs(stride); --place) {
      axes_[place] = axes_[place - 1];
    }
    axes_[place] = {output.shape[axis], {}};
    axes_[place].strides[last] = stride;
    for (int i = 0; i < last; ++i) {
      const int own = axis - (output.shape.rank() - inputs[i].shape.rank());
      if (own >= 0 && inputs[i].shape[own] > 1) axes_[place].strides[i] = inputs[i].strides[own];
    }
  }
  merge_axes();
  choose_rows();
}

void Loops::merge_axes() {
  int kept = 0;
  for (int axis = 0; axis < rank_; ++axis) {
    bool continues = kept > 0;
    for (int i = 0; continues && i < tensors_; ++i) {
      continues = axes_[axis].strides[i] == axes_[kept - 1].strides[i] * axes_[kept - 1].size;
    }
    if (continues) {
      axes_[kept - 1].size *= axes_[axis].size;
    } else {
      axes_[kept++] = axes_[axis];
    }
  }
  if (kept == 0) {
    axes_[kept++] = {1, {}};
    std::ranges::fill(axes_[0].strides, 1);
  }
  if (kept == 1) axes_[kept++] = {1, {}};
  rank_ = kept;
}

void Loops::choose_rows() {
  for (int i = 0; i + 1 < tensors_; ++i) {
    if (axes_[0].strides[i] == 0 || axes_[0].strides[i] == 1) continue;
    for (int axis = 1; axis < rank_; ++axis) {
      if (axes_[axis].strides[i] != 1) continue;
      std::rotate(axes_ + 1, axes_ + axis, axes_ + axis + 1);
      transposes_ = true;
      return;
    }
  }
}

Loops::Share Loops::share_of(Index part, Index parts) const {
  constexpr Index square = 16;  // Of the widest transpose.
  constexpr Index column_unit = 64;
  const Index columns = axes_[0].size;
  const Index lines = elements_ / columns;
  const Index line_unit = transposes_ ? square : 1;
  // Whole lines are best, if there are enough of them to make even parts.
  if (lines / line_unit >= smaller(8 * parts, columns / column_unit)) {
    return {even_part(lines, parts, part, line_unit), {0, columns}};
  }
  return {{0, lines}, even_part(columns, parts, part, column_unit)};
}

Index Loops::locate(Index line, Index column, Matrix* matrices) const {
  Index places[Dims::max_rank] = {column};
  for (int axis = 1; axis < rank_; ++axis) {
    places[axis] = line % axes_[axis].size;
    line /= axes_[axis].size;
  }
  for (int i = 0; i < tensors_; ++i) {
    Index offset = 0;
    for (int axis = 0; axis < rank_; ++axis) offset += places[axis] * axes_[axis].strides[i];
    matrices[i] = {data_[i] + offset * element_bytes(types_[i]), types_[i], axes_[1].strides[i],
                   axes_[0].strides[i]};
  }
  return axes_[1].size - places[1];
}

}  // namespace treadle
