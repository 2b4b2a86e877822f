#include "graph/sizes.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace treadle::graph {
namespace {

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

}  // namespace

Dims Sizes::Values::operator[](const Shape& shape) const {
  std::array<Index, Dims::max_rank> sizes{};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) sizes.at(axis) = (*this)[shape[axis]];
  return Dims(std::span(sizes).first(shape.size()));
}

Size Sizes::intern(const Formula& formula) {
  const auto [entry, is_new] = index_.try_emplace(formula, static_cast<Size>(formulas_.size()));
  if (is_new) formulas_.push_back(formula);
  return entry->second;
}

Size Sizes::constant(Index value) { return intern({Kind::constant, {}, value, 0}); }

Size Sizes::symbol(int number) { return intern({Kind::symbol, {}, number, 0}); }

Size Sizes::apply(Arithmetic arithmetic, Size left, Size right) {
  const std::optional<Index> first = known(left);
  const std::optional<Index> second = known(right);
  if (first && second) return constant(compute(arithmetic, *first, *second));
  const bool commutes = arithmetic != Arithmetic::divide && arithmetic != Arithmetic::remainder;
  if (commutes && right < left) std::swap(left, right);
  return intern({Kind::arithmetic, arithmetic, Index(left), Index(right)});
}

std::optional<Index> Sizes::known(Size size) const {
  const auto& [kind, arithmetic, value, unused] = formulas_.at(static_cast<std::size_t>(size));
  return kind == Kind::constant ? std::optional(value) : std::nullopt;
}

Index Sizes::split_sum(Size size, std::vector<Size>& terms) const {
  const auto& [kind, arithmetic, left, right] = formulas_.at(static_cast<std::size_t>(size));
  if (kind == Kind::constant) return left;
  if (kind == Kind::arithmetic && arithmetic == Arithmetic::add) {
    return compute(arithmetic, split_sum(static_cast<Size>(left), terms),
                   split_sum(static_cast<Size>(right), terms));
  }
  terms.push_back(size);
  return 0;
}

std::optional<Index> Sizes::difference(Size left, Size right) const {
  std::vector<Size> left_terms;
  std::vector<Size> right_terms;
  const Index gap = split_sum(left, left_terms) - split_sum(right, right_terms);
  return std::ranges::is_permutation(left_terms, right_terms) ? std::optional(gap) : std::nullopt;
}

Sizes::Values Sizes::evaluate(std::span<const Index> symbols) const {
  Values result;
  std::vector<Index>& values = result.values_;
  values.reserve(formulas_.size());
  for (const auto& [kind, arithmetic, left, right] : formulas_) {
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
  return result;
}

}  // namespace treadle::graph
