#include "base/checks.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>

namespace treadle {
namespace {

/// The addresses [first, end) that a checked tensor spans.
struct Extent {
  std::intptr_t first = 0;
  std::intptr_t end = 0;
  bool dense = false;
};

Extent extent_of(const Argument& tensor) {
  if (!tensor.has_elements()) return {};
  const Index size = element_bytes(tensor.type);
  const auto start = reinterpret_cast<std::intptr_t>(tensor.data);
  Extent extent{start, start + size};
  Index bytes = size;
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    const Index reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
    (reach < 0 ? extent.first : extent.end) += reach;
    if (reach != 0) bytes *= tensor.shape[axis];
  }
  extent.dense = bytes == extent.end - extent.first;
  return extent;
}

/// Each axis must step past all that the axes with smaller strides reach.
void check_distinct_elements(const Argument& tensor) {
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const Index stride = std::abs(tensor.strides[axis]);
    Index reach = 0;
    for (int other = 0; other < tensor.shape.rank(); ++other) {
      if (other == axis || tensor.shape[other] == 1) continue;
      const Index other_stride = std::abs(tensor.strides[other]);
      if (other_stride <= stride) reach += (tensor.shape[other] - 1) * other_stride;
    }
    if (stride <= reach) {
      fail(tensor.name, " overlaps itself: it has shape ", tensor.shape, " and strides ",
           tensor.strides, ", expected a place for each element");
    }
  }
}

void check_apart(const Argument& written, const Extent& extent, const Argument& other) {
  const Extent others = extent_of(other);
  const bool meet = extent.first < others.end && others.first < extent.end;
  if (meet && (written.data == other.data || (extent.dense && others.dense))) {
    fail(written.name, " overlaps ", other.name, ", expected separate memory");
  }
}

void check_layout(const Argument& tensor) {
  if (tensor.strides.rank() != tensor.shape.rank()) {
    fail(tensor.name, " has strides ", tensor.strides, ", expected one for each axis of ",
         tensor.shape);
  }
  if (checked_elements(tensor.name, tensor.shape) == 0) return;
  if (tensor.data == nullptr) fail(tensor.name, " has null data, expected ", tensor.shape);
  if ((reinterpret_cast<std::intptr_t>(tensor.data) & (element_bytes(tensor.type) - 1)) != 0) {
    fail(tensor.name, " is misaligned, expected an address that is a multiple of ",
         element_bytes(tensor.type));
  }
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    Index reach = 0;
    if (__builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) ||
        reach > max_elements || reach < -max_elements) {
      fail(tensor.name, " has strides ", tensor.strides, " for shape ", tensor.shape,
           ", expected to span at most 2^48 elements");
    }
  }
}

void check_memory(const Argument& tensor) {
  if (tensor.may_be_integer) {
    check_any_type(tensor.name, tensor.type);
  } else {
    check_option(tensor.name, tensor.type);
  }
  check_layout(tensor);
}

}  // namespace

void check_size(std::string_view name, Index size, Index least) {
  if (size < least || size > max_elements)
    fail(name, " is ", size, ", expected ", least, " to 2^48");
}

void check_option(std::string_view name, DataType type) {
  if (!is_float(type)) fail(name, " has type ", type, ", expected f32, bf16 or f16");
}

void check_any_type(std::string_view name, DataType type) {
  if (type > last_layer_type)
    fail(name, " has type ", type, ", expected f32, bf16, f16, s8, u8 or s32");
}

void check_option(std::string_view name, Quantize quantize) {
  if (quantize > Quantize::int4) {
    fail(name, " is number ", static_cast<int>(quantize), ", expected none, int8 or int4");
  }
}

void check_option(std::string_view name, Math math) {
  if (math > last_math) {
    fail(name, " is number ", static_cast<int>(math), ", expected f32, bf16, fast or f16");
  }
}

void check_option(std::string_view name, const Activation& activation) {
  if (activation.kind > last_activation) {
    fail(name, " is number ", static_cast<int>(activation.kind), ", expected an Activation::Kind");
  }
  if (activation.kind == Activation::Kind::clamp && !(activation.min <= activation.max)) {
    fail(name, " clamps to [", activation.min, ", ", activation.max, "], expected min <= max");
  }
  if (activation.kind == Activation::Kind::leaky_relu && !std::isfinite(activation.slope)) {
    fail(name, " has a slope of ", activation.slope, ", expected a finite one");
  }
}

Index checked_elements(std::string_view name, const Dims& shape) {
  Index elements = 1;
  bool empty = false;
  for (const Index size : shape) {
    if (size < 0) fail(name, " has shape ", shape, ", expected no negative size");
    empty |= size == 0;
    elements = checked_product(elements, larger(size, 1), name);
  }
  return empty ? 0 : elements;
}

void check_tensor(const Argument& tensor, int least_rank) {
  if (!tensor.given) fail(tensor.name, " is missing, expected a tensor");
  if (tensor.shape.rank() < least_rank) {
    fail(tensor.name, " has shape ", tensor.shape, ", expected ", least_rank, " or more axes");
  }
  check_memory(tensor);
}

void check_tensor(const Argument& tensor, const Dims& shape) {
  if (!tensor.given) fail(tensor.name, " is missing, expected shape ", shape);
  if (tensor.shape != shape) fail(tensor.name, " has shape ", tensor.shape, ", expected ", shape);
  check_memory(tensor);
}

void check_tensor(const Argument& tensor, const Dims& shape, DataType type) {
  if (!tensor.given) fail(tensor.name, " is missing, expected shape ", shape);
  if (tensor.shape != shape) fail(tensor.name, " has shape ", tensor.shape, ", expected ", shape);
  check_type(tensor, type);
  check_layout(tensor);
}

void check_features(const Argument& tensor, Index features) {
  check_tensor(tensor, 1);
  if (tensor.shape[tensor.shape.rank() - 1] != features) {
    fail(tensor.name, " has shape ", tensor.shape, ", expected a last axis of ", features);
  }
}

void check_optional(const Argument& tensor, const Dims& shape) {
  if (tensor.given) check_tensor(tensor, shape);
}

void check_type(const Argument& tensor, DataType type) {
  if (tensor.type != type) fail(tensor.name, " has type ", tensor.type, ", expected ", type);
}

void check_no_overlap(std::span<const Argument> written, std::span<const Argument> read) {
  for (std::size_t i = 0; i < written.size(); ++i) {
    const Extent extent = extent_of(written[i]);
    if (extent.first == extent.end) continue;
    check_distinct_elements(written[i]);
    for (const Argument& other : written.subspan(i + 1)) check_apart(written[i], extent, other);
    for (const Argument& other : read) check_apart(written[i], extent, other);
  }
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int missing = target.rank() - shape.rank();
  if (missing < 0) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[axis + missing]) return false;
  }
  return true;
}

bool same_view(const Argument& a, const Argument& b) {
  if (a.data != b.data || a.type != b.type || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace treadle
