// Sizes that may depend on the call. Each is a formula over the call's symbols. Equal formulas are
// one Size, so a pass can compare shapes without knowing them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::graph {

enum class Size : std::int32_t {};
using Shape = std::vector<Size>;

/// Division rounds down, and a remainder has the divisor's sign, as in Python.
enum class Arithmetic : std::uint8_t { add, multiply, divide, remainder, minimum, maximum };

class Sizes {
 public:
  /// The value of every Size in one call.
  class Values {
   public:
    Index operator[](Size size) const { return values_[static_cast<std::size_t>(size)]; }
    Dims operator[](const Shape& shape) const;

   private:
    friend Sizes;
    std::vector<Index> values_;
  };

  Size constant(Index value);
  /// The call's symbol of that number.
  Size symbol(int number);
  Size apply(Arithmetic arithmetic, Size left, Size right);

  /// Its value, if that is the same in every call.
  std::optional<Index> known(Size size) const;

  /// `left` minus `right`, if they are the same sum but for a constant.
  std::optional<Index> difference(Size left, Size right) const;

  /// Throws Error on too few symbols, an overflow or a division by zero.
  Values evaluate(std::span<const Index> symbols) const;

 private:
  enum class Kind : std::uint8_t { constant, symbol, arithmetic };
  using Formula = std::tuple<Kind, Arithmetic, Index, Index>;

  Size intern(const Formula& formula);
  /// Returns the constant part of a sum, and appends its other terms.
  Index split_sum(Size size, std::vector<Size>& terms) const;

  std::vector<Formula> formulas_;
  std::map<Formula, Size> index_;
};

}  // namespace treadle::graph
