#include "graph/symbolic.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace treadle::graph {
namespace {

unsigned sign_of_difference(Index a, Index b) {
  return a < b ? Assumptions::negative : a == b ? Assumptions::zero : Assumptions::positive;
}

}  // namespace

bool Guards::pass(const Sizes& sizes, std::span<const Index> symbols) const {
  try {
    const Sizes::Values values = sizes.evaluate(symbols);
    return std::ranges::all_of(allowed_signs_, [&](const auto& guard) {
      return (sign_of_difference(values[guard.first], 0) & guard.second) != 0;
    });
  } catch (const Error&) {
    return false;
  }
}

const Sizes::Values& Assumptions::hints() {
  sizes_.extend(hints_, symbols_);
  return hints_;
}

bool Assumptions::has_sign(Size size, unsigned signs) {
  const bool holds = (sign_of_difference(hints()[size], 0) & signs) != 0;
  guards_.allowed_signs_.try_emplace(size, ~0U).first->second &= holds ? signs : ~signs;
  return holds;
}

Int::Int(Assumptions& assumptions, Size size) {
  const std::optional<Index> value = assumptions.sizes().known(size);
  assumptions_ = value ? nullptr : &assumptions;
  value_ = value.value_or(Index(size));
}

Index Int::fixed() const {
  if (known()) return value_;
  const Index value = hint();
  compare(*this, value, Assumptions::zero);
  return value;
}

Int Int::apply(Arithmetic arithmetic, const Int& a, const Int& b) {
  Assumptions* assumptions = a.assumptions_ != nullptr ? a.assumptions_ : b.assumptions_;
  if (assumptions == nullptr) return compute(arithmetic, a.value_, b.value_);
  Sizes& sizes = assumptions->sizes();
  return {*assumptions, sizes.apply(arithmetic, a.in(sizes), b.in(sizes))};
}

bool Int::compare(const Int& a, const Int& b, unsigned signs) {
  if (a.known() && b.known()) return (sign_of_difference(a.value_, b.value_) & signs) != 0;
  // Files write the ends of the range for "all", and a difference from those could overflow.
  const auto bounded = [](const Int& x) {
    constexpr Index limit = Index{1} << 61;
    if (x.known()) return Int(std::clamp(x.value_, -limit, limit));
    const bool is_within = x.hint() > -limit && x.hint() < limit;
    return is_within ? x : apply(Arithmetic::minimum, apply(Arithmetic::maximum, x, -limit), limit);
  };
  const Int gap = bounded(a) - bounded(b);
  if (gap.known()) return compare(gap, 0, signs);
  return gap.assumptions_->has_sign(Size(gap.value_), signs);
}

Int product(std::span<const Int> factors) {
  Int result = 1;
  for (const Int& factor : factors) result = result * factor;
  return result;
}

Dims hints_of(const Ints& shape) {
  std::vector<Index> hints(shape.size());
  std::ranges::transform(shape, hints.begin(), &Int::hint);
  return Dims(hints);
}

Ints broadcast(const Ints& a, const Ints& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Ints result = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    Int& size = result[a.size() - b.size() + axis];
    const Int& other = b[axis];
    // The cases that need no guard come first.
    if (size.is_same(other) || other.known() == 1) continue;
    if (size.known() == 1) {
      size = other;
    } else if (size == other) {
      if (other.known()) size = other;
    } else if (size == 1) {
      size = other;
    } else if (other != 1) {
      fail("shapes ", hints_of(a), " and ", hints_of(b), " do not broadcast");
    }
  }
  return result;
}

}  // namespace treadle::graph
