#include "graph/sizes.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace treadle::graph {

Index compute(Arithmetic arithmetic, Index left, Index right) {
  Index result = 0;
  switch (arithmetic) {
    case Arithmetic::add:
      if (__builtin_add_overflow(left, right, &result)) break;
      return result;
    case Arithmetic::multiply:
      if (__builtin_mul_overflow(left, right, &result)) break;
      return result;
    case Arithmetic::divide:
    case Arithmetic::remainder: {
      if (right == 0 || left < -max_elements) break;
      const bool rounds_up = left % right != 0 && (left < 0) != (right < 0);
      const Index quotient = left / right - (rounds_up ? 1 : 0);
      return arithmetic == Arithmetic::divide ? quotient : left - quotient * right;
    }
    case Arithmetic::minimum:
      return std::min(left, right);
    case Arithmetic::maximum:
      return std::max(left, right);
  }
  fail("a size cannot be worked out from ", left, " and ", right,
       ", expected no overflow and no division by zero");
}

namespace {

/// A product with more is kept as it is, and not multiplied out.
constexpr std::size_t most_terms = 16;
constexpr std::size_t most_factors = 16;

template <class Polynomial>
void add_term(Polynomial& sum, const std::vector<Size>& factors, Index coefficient) {
  const auto term = sum.try_emplace(factors, 0).first;
  term->second = compute(Arithmetic::add, term->second, coefficient);
  if (term->second == 0) sum.erase(term);
}

}  // namespace

Dims Sizes::Values::operator[](const Shape& shape) const {
  std::array<Index, Dims::max_rank> sizes{};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) sizes.at(axis) = (*this)[shape[axis]];
  return Dims(std::span(sizes).first(shape.size()));
}

Size Sizes::as_factor(const Formula& formula) {
  const auto [entry, is_new] =
      by_formula_.try_emplace(formula, static_cast<Size>(formulas_.size()));
  return is_new ? as_polynomial({{{entry->second}, 1}}, formula) : entry->second;
}

Size Sizes::as_polynomial(const Polynomial& polynomial, const Formula& formula) {
  const auto [entry, is_new] =
      by_polynomial_.try_emplace(polynomial, static_cast<Size>(formulas_.size()));
  if (!is_new) return entry->second;
  const bool is_constant = polynomial.empty() || polynomial.rbegin()->first.empty();
  const Index value = polynomial.empty() ? 0 : polynomial.begin()->second;
  formulas_.push_back(is_constant ? Formula{Kind::constant, {}, value, 0} : formula);
  polynomials_.push_back(polynomial);
  return entry->second;
}

Size Sizes::constant(Index value) {
  return as_polynomial(value == 0 ? Polynomial{} : Polynomial{{{}, value}}, {});
}

Size Sizes::symbol(int number) { return as_factor({Kind::symbol, {}, number, 0}); }

Size Sizes::from_terms(const Polynomial& polynomial) {
  Size sum = constant(0);
  for (const auto& [factors, coefficient] : polynomial) {
    Size term = constant(coefficient);
    for (const Size factor : factors) term = apply(Arithmetic::multiply, term, factor);
    sum = apply(Arithmetic::add, sum, term);
  }
  return sum;
}

/// If the divisor is one term that divides every term, or a number that divides all but the
/// constant.
std::optional<Size> Sizes::quotient(Size left, Size right) {
  if (polynomial_of(right).size() != 1) return std::nullopt;
  const auto [divisors, number] = *polynomial_of(right).begin();
  Polynomial result;
  for (const auto& [factors, coefficient] : polynomial_of(left)) {
    const bool is_exact = compute(Arithmetic::remainder, coefficient, number) == 0;
    if (!std::ranges::includes(factors, divisors) || !(is_exact || factors.empty()))
      return std::nullopt;
    std::vector<Size> rest;
    std::ranges::set_difference(factors, divisors, std::back_inserter(rest));
    add_term(result, rest, compute(Arithmetic::divide, coefficient, number));
  }
  return from_terms(result);
}

Size Sizes::apply(Arithmetic arithmetic, Size left, Size right) {
  const std::optional<Index> first = known(left);
  const std::optional<Index> second = known(right);
  if (first && second) return constant(compute(arithmetic, *first, *second));
  const bool commutes = arithmetic != Arithmetic::divide && arithmetic != Arithmetic::remainder;
  if (commutes && right < left) std::swap(left, right);
  const Formula formula{Kind::arithmetic, arithmetic, Index(left), Index(right)};
  Polynomial result;
  switch (arithmetic) {
    case Arithmetic::add:
      result = polynomial_of(left);
      for (const auto& [factors, coefficient] : polynomial_of(right))
        add_term(result, factors, coefficient);
      return result.size() > most_terms ? as_factor(formula) : as_polynomial(result, formula);
    case Arithmetic::multiply:
      for (const auto& [some, one] : polynomial_of(left)) {
        for (const auto& [others, other] : polynomial_of(right)) {
          std::vector<Size> factors;
          std::ranges::merge(some, others, std::back_inserter(factors));
          if (factors.size() > most_factors || result.size() > most_terms)
            return as_factor(formula);
          add_term(result, factors, compute(arithmetic, one, other));
        }
      }
      return as_polynomial(result, formula);
    case Arithmetic::divide: {
      const std::optional<Size> simpler = quotient(left, right);
      return simpler ? *simpler : as_factor(formula);
    }
    default:
      return as_factor(formula);
  }
}

std::optional<Index> Sizes::known(Size size) const {
  const auto& [kind, arithmetic, value, unused] = formulas_.at(static_cast<std::size_t>(size));
  return kind == Kind::constant ? std::optional(value) : std::nullopt;
}

std::optional<Index> Sizes::difference(Size left, Size right) const {
  Polynomial gap = polynomial_of(left);
  for (const auto& [factors, coefficient] : polynomial_of(right)) {
    add_term(gap, factors, compute(Arithmetic::multiply, coefficient, -1));
  }
  if (gap.empty()) return 0;
  return gap.rbegin()->first.empty() ? std::optional(gap.begin()->second) : std::nullopt;
}

Sizes::Values Sizes::evaluate(std::span<const Index> symbols) const {
  Values values;
  values.values_.reserve(formulas_.size());
  extend(values, symbols);
  return values;
}

void Sizes::extend(Values& known_values, std::span<const Index> symbols) const {
  std::vector<Index>& values = known_values.values_;
  for (const auto& [kind, arithmetic, left, right] : std::span(formulas_).subspan(values.size())) {
    if (kind == Kind::constant) {
      values.push_back(left);
    } else if (kind == Kind::arithmetic) {
      values.push_back(compute(arithmetic, values[left], values[right]));
    } else if (left >= 0 && left < std::ssize(symbols)) {
      values.push_back(symbols[left]);
    } else {
      fail("symbols has ", symbols.size(), " values, expected one for symbol ", left);
    }
  }
}

}  // namespace treadle::graph
