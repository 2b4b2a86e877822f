// Sizes that may depend on the call. Each is a formula over the call's symbols. Formulas that are
// the same polynomial are one Size, so a pass can compare shapes without knowing them.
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

/// Throws Error on an overflow or a division by zero.
Index compute(Arithmetic arithmetic, Index left, Index right);

class Sizes {
 public:
  /// The value of every Size in one call.
  class Values {
   public:
    Index operator[](Size size) const { return values_[static_cast<std::size_t>(size)]; }
    Dims operator[](const Shape& shape) const;
    std::span<const Index> all() const { return values_; }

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

  /// `left` minus `right`, if that is the same in every call.
  std::optional<Index> difference(Size left, Size right) const;

  /// Throws Error on too few symbols, an overflow or a division by zero.
  Values evaluate(std::span<const Index> symbols) const;
  /// The same, for the sizes that were made since.
  void extend(Values& values, std::span<const Index> symbols) const;

 private:
  enum class Kind : std::uint8_t { constant, symbol, arithmetic };
  using Formula = std::tuple<Kind, Arithmetic, Index, Index>;

  /// The coefficient of each product of sorted factors. A factor is a size that is no polynomial.
  using Polynomial = std::map<std::vector<Size>, Index>;

  Size as_factor(const Formula& formula);
  Size as_polynomial(const Polynomial& polynomial, const Formula& formula);
  Size from_terms(const Polynomial& polynomial);
  std::optional<Size> quotient(Size left, Size right);
  const Polynomial& polynomial_of(Size size) const {
    return polynomials_.at(static_cast<std::size_t>(size));
  }

  std::vector<Formula> formulas_;
  std::vector<Polynomial> polynomials_;
  std::map<Formula, Size> by_formula_;
  std::map<Polynomial, Size> by_polynomial_;
};

}  // namespace treadle::graph
