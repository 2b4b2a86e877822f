#include "ops/scalar/elements.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/fail.hpp"

namespace treadle {
namespace {

/// A byte of any value but 0 is true.
enum class Boolean : std::uint8_t {};

template <class Body>
void with_element_type(DataType type, const Body& body) {
  switch (type) {
    case DataType::f32:
      return body.template operator()<float>();
    case DataType::bf16:
      return body.template operator()<BFloat16>();
    case DataType::f16:
      return body.template operator()<Float16>();
    case DataType::s8:
      return body.template operator()<std::int8_t>();
    case DataType::u8:
      return body.template operator()<std::uint8_t>();
    case DataType::s32:
      return body.template operator()<std::int32_t>();
    case DataType::s16:
      return body.template operator()<std::int16_t>();
    case DataType::s64:
      return body.template operator()<std::int64_t>();
    case DataType::u16:
      return body.template operator()<std::uint16_t>();
    case DataType::u32:
      return body.template operator()<std::uint32_t>();
    case DataType::u64:
      return body.template operator()<std::uint64_t>();
    case DataType::f64:
      return body.template operator()<double>();
    case DataType::boolean:
      return body.template operator()<Boolean>();
  }
}

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_class_v<From>) {
    return converted<To>(value.to_float());
  } else if constexpr (std::is_same_v<From, Boolean> || std::is_same_v<To, Boolean>) {
    return static_cast<To>(value != From{} ? 1 : 0);
  } else if constexpr (std::is_class_v<To>) {
    return To::from_float(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves the others undefined, as ONNX does.
    if (value >= -0x1p63F && value < 0x1p63F) return static_cast<To>(static_cast<Index>(value));
    return static_cast<To>(value > 0 && value < 0x1p64F ? static_cast<std::uint64_t>(value) : 0);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <class To, class From>
void convert_line(const From* source, Index source_step, Index count, To* target,
                  Index target_step) {
  if (source_step == 1 && target_step == 1) {
    for (Index i = 0; i < count; ++i) target[i] = converted<To>(source[i]);
  } else if (source_step == 0 && target_step == 1 && count > 0) {
    std::fill_n(target, count, converted<To>(*source));
  } else {
    for (Index i = 0; i < count; ++i)
      target[i * target_step] = converted<To>(source[i * source_step]);
  }
}

template <class Word>
void copy_words(Index rows, Index columns, const Matrix& source, const Matrix& target) {
  for (Index row = 0; row < rows; ++row) {
    convert_line(reinterpret_cast<const Word*>(source.at(row, 0)), source.column_stride, columns,
                 reinterpret_cast<Word*>(target.at(row, 0)), target.column_stride);
  }
}

}  // namespace

template <class Wide>
void read_elements(const Matrix& source, Index count, Wide* values) {
  with_element_type(source.type, [&]<class Element>() {
    convert_line(reinterpret_cast<const Element*>(source.data), source.column_stride, count, values,
                 1);
  });
}

template <class Wide>
void write_elements(const Wide* values, Index count, const Matrix& target) {
  with_element_type(target.type, [&]<class Element>() {
    convert_line(values, 1, count, reinterpret_cast<Element*>(target.data), target.column_stride);
  });
}

template void read_elements(const Matrix&, Index, float*);
template void read_elements(const Matrix&, Index, double*);
template void read_elements(const Matrix&, Index, Index*);
template void read_elements(const Matrix&, Index, std::uint64_t*);
template void write_elements(const float*, Index, const Matrix&);
template void write_elements(const double*, Index, const Matrix&);
template void write_elements(const Index*, Index, const Matrix&);
template void write_elements(const std::uint64_t*, Index, const Matrix&);

void copy_elements(Index rows, Index columns, const Matrix& source, const Matrix& target) {
  const Index bytes = element_bytes(source.type);
  const auto copy = bytes == 1   ? copy_words<std::uint8_t>
                    : bytes == 2 ? copy_words<std::uint16_t>
                    : bytes == 4 ? copy_words<std::uint32_t>
                                 : copy_words<std::uint64_t>;
  copy(rows, columns, source, target);
}

void IndexFault::check() const {
  if (has_fault_.exchange(false)) {
    fail("index ", index_, " is out of range, expected ", least_, " to ", size_ - 1);
  }
}

}  // namespace treadle
