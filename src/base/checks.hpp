// Checks of arguments that all operators share. Each throws an Error that names the argument, and
// none allocates unless it throws.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>

#include "base/fail.hpp"
#include "base/matrix.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// A tensor, and the name that the caller knows it by.
struct Argument {
  template <class Void>
  Argument(std::string_view argument_name, const BasicTensorView<Void>& view)
      : name(argument_name),
        data(as_bytes(view.data)),
        type(view.type),
        shape(view.shape),
        strides(view.strides),
        given(view.given()) {}

  /// The checks refuse integers, unless the operator takes them and checks the type itself.
  Argument of_any_type(bool takes_integers) const {
    Argument argument = *this;
    argument.may_be_integer = takes_integers;
    return argument;
  }

  /// The strides of a tensor without any are not checked, and may be anything.
  bool has_elements() const { return data != nullptr && std::ranges::count(shape, 0) == 0; }

  std::string_view name;
  std::byte* data;
  DataType type;
  const Dims& shape;
  const Dims& strides;
  bool given;
  bool may_be_integer = false;
};

void check_size(std::string_view name, Index size, Index least = 0);
/// A float type.
void check_option(std::string_view name, DataType type);
void check_any_type(std::string_view name, DataType type);
void check_option(std::string_view name, Quantize quantize);
void check_option(std::string_view name, Math math);
void check_option(std::string_view name, const Activation& activation);

/// The number of elements of a shape, which must not be negative or too large.
Index checked_elements(std::string_view name, const Dims& shape);

/// The tensor is given, has at least that many axes, and describes memory that could exist.
void check_tensor(const Argument& tensor, int least_rank = 0);
/// The same, and it has this shape.
void check_tensor(const Argument& tensor, const Dims& shape);
/// The same, and it has this type, which may be any.
void check_tensor(const Argument& tensor, const Dims& shape, DataType type);
/// The same, and its last axis has this size.
void check_features(const Argument& tensor, Index features);
/// It has this shape, if it is given.
void check_optional(const Argument& tensor, const Dims& shape);

void check_type(const Argument& tensor, DataType type);

/// Refuses a written tensor that overlaps itself, another written one or one that is read. Views
/// with gaps may interleave without touching, so they are refused only if they start together.
void check_no_overlap(std::span<const Argument> written, std::span<const Argument> read);
inline void check_no_overlap(std::initializer_list<Argument> written,
                             std::initializer_list<Argument> read) {
  check_no_overlap(std::span(written), std::span(read));
}

/// Raw memory as a tensor, so that it can be checked for overlap.
inline ConstTensorView raw_view(std::span<const std::byte> memory) {
  return {memory.data(), DataType::bf16, {std::ssize(memory) / 2}, {1}};
}

/// As in NumPy.
bool broadcasts_to(const Dims& shape, const Dims& target);

/// Whether both name the same elements in the same order.
bool same_view(const Argument& a, const Argument& b);

}  // namespace treadle
