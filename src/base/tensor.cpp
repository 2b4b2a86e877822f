#include "treadle/tensor.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace treadle {

Dims::Dims(std::span<const Index> values) : rank_(static_cast<int>(values.size())) {
  if (values.size() > max_rank) {
    fail("a tensor has ", values.size(), " axes, expected at most ", max_rank);
  }
  std::ranges::copy(values, values_.begin());
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = checked_product(stride, std::max<Index>(shape[axis], 1), "a tensor");
  }
  return strides;
}

}  // namespace treadle
