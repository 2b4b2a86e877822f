#include "support/tensor.hpp"

#include <algorithm>
#include <span>

#include "base/matrix.hpp"

namespace treadle::test {
namespace {

constexpr std::uint16_t blank_half = 0x7fa5;
constexpr std::uint32_t blank_f32 = 0x7fa57fa5;

template <class Word>
std::span<Word> as_words(std::span<std::byte> bytes) {
  return {reinterpret_cast<Word*>(bytes.data()), bytes.size() / sizeof(Word)};
}

template <class Visit>
void for_each_offset(const TensorView& view, const Visit& visit, int axis = 0, Index base = 0) {
  if (view.shape.rank() == 0) return visit(base);
  const Index size = view.shape[axis];
  const Index stride = view.strides[axis];
  if (axis + 1 == view.shape.rank()) {
    for (Index i = 0; i < size; ++i) visit(base + i * stride);
  } else {
    for (Index i = 0; i < size; ++i) for_each_offset(view, visit, axis + 1, base + i * stride);
  }
}

template <class Visit>
void with_integers(const TensorView& view, const Visit& visit) {
  if (view.type == DataType::s8) visit(static_cast<std::int8_t*>(view.data));
  if (view.type == DataType::u8) visit(static_cast<std::uint8_t*>(view.data));
  if (view.type == DataType::s32) visit(static_cast<std::int32_t*>(view.data));
  if (view.type == DataType::s64) visit(static_cast<std::int64_t*>(view.data));
  if (view.type == DataType::boolean) visit(static_cast<std::uint8_t*>(view.data));
}

}  // namespace

Index element_count(const Dims& shape) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  return count;
}

Tensor::Tensor(const Dims& shape, DataType type) : Tensor(shape, type, dense_strides(shape)) {}

Tensor::Tensor(const Dims& shape, DataType type, const Dims& strides, Edge edge)
    : view_(nullptr, type, shape, strides) {
  allocate(edge);
  erase();
}

Tensor Tensor::sparse(const Dims& shape, DataType type, const Dims& strides) {
  Tensor tensor;
  tensor.view_ = {nullptr, type, shape, strides};
  tensor.allocate(Edge::back);
  return tensor;
}

void Tensor::allocate(Edge edge) {
  Index lowest = 0;
  Index end = 0;
  if (element_count(shape()) > 0) {
    end = 1;
    for (int axis = 0; axis < shape().rank(); ++axis) {
      const Index reach = (shape()[axis] - 1) * view_.strides[axis];
      (reach < 0 ? lowest : end) += reach;
    }
  }
  buffer_ = GuardedBuffer((end - lowest) * element_bytes(type()), edge);
  view_.data = buffer_.bytes().data() - lowest * element_bytes(type());
}

Tensor Tensor::viewed_as(const Dims& shape, const Dims& strides) const {
  Tensor other = *this;
  other.view_.shape = shape;
  other.view_.strides = strides;
  return other;
}

Values Tensor::values() const {
  if (!given()) return {};
  Values result(element_count(shape()));
  double* next = result.data();
  for_each_offset(view_, [&](Index offset) {
    if (is_integer(type())) {
      with_integers(view_, [&](const auto* integers) { *next++ = double(integers[offset]); });
    } else {
      *next++ = element_at({as_bytes(view_.data), type()}, 0, offset);
    }
  });
  return result;
}

Tensor& Tensor::assign(const Values& values) {
  std::size_t next = 0;
  for_each_offset(view_, [&](Index offset) {
    const auto value = static_cast<float>(values.at(next++));
    if (is_integer(type())) {
      with_integers(view_, [&]<class Integer>(Integer* to) { to[offset] = Integer(value); });
    } else if (type() == DataType::f32) {
      static_cast<float*>(view_.data)[offset] = value;
    } else if (type() == DataType::f16) {
      static_cast<Float16*>(view_.data)[offset] = Float16::from_float(value);
    } else {
      static_cast<BFloat16*>(view_.data)[offset] = BFloat16::from_float(value);
    }
  });
  return *this;
}

Tensor& Tensor::fill(double value) { return assign(Values(element_count(shape()), value)); }

void Tensor::erase() { std::ranges::fill(as_words<std::uint32_t>(buffer_.pages()), blank_f32); }

Index Tensor::written_count() const {
  const auto differing = [](auto words, auto blank) {
    return std::ssize(words) - std::ranges::count(words, blank);
  };
  return type() == DataType::f32 ? differing(as_words<std::uint32_t>(buffer_.pages()), blank_f32)
                                 : differing(as_words<std::uint16_t>(buffer_.pages()), blank_half);
}

bool Tensor::written_exactly() const {
  if (is_integer(type())) {
    // Any integer may be a result, so this sees only the stray writes.
    const std::span<std::byte> pages = buffer_.pages();
    std::vector<std::uint32_t> blank(pages.size() / 4, blank_f32);
    for_each_offset(view_, [&](Index offset) {
      const std::byte* element = Matrix{as_bytes(view_.data), type()}.at(0, offset);
      std::copy_n(element, element_bytes(type()),
                  as_bytes(blank.data()) + (element - pages.data()));
    });
    return std::ranges::equal(as_words<std::uint32_t>(pages), blank);
  }
  bool all_written = true;
  for_each_offset(view_, [&](Index offset) {
    all_written &= type() == DataType::f32
                       ? static_cast<std::uint32_t*>(view_.data)[offset] != blank_f32
                       : static_cast<std::uint16_t*>(view_.data)[offset] != blank_half;
  });
  return all_written && written_count() == element_count(shape());
}

}  // namespace treadle::test
