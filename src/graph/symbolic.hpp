// Integers that may depend on the call, for code that builds a graph while it looks at one call.
//
// Arithmetic on an Int makes a formula. A comparison answers for the call at hand, and leaves a
// guard. The graph then serves every call whose sizes pass those guards.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/sizes.hpp"

namespace treadle::graph {

class Guards {
 public:
  /// False also if a size cannot be worked out.
  bool pass(const Sizes& sizes, std::span<const Index> symbols) const;

 private:
  friend class Assumptions;

  std::map<Size, unsigned> allowed_signs_;
};

class Assumptions {
 public:
  /// One bit each.
  enum Sign : std::uint8_t { negative = 1, zero = 2, positive = 4 };

  Assumptions(Sizes& sizes, std::span<const Index> symbols)
      : sizes_(sizes), symbols_(symbols.begin(), symbols.end()) {}

  Sizes& sizes() const { return sizes_; }
  const Guards& guards() const { return guards_; }

  /// Of all sizes so far, in the call at hand.
  const Sizes::Values& hints();
  /// Whether the size has one of these signs. A guard requires the same answer of every call.
  bool has_sign(Size size, unsigned signs);

 private:
  Sizes& sizes_;
  std::vector<Index> symbols_;
  Sizes::Values hints_;
  Guards guards_;
};

class Int {
 public:
  Int(Index value = 0) : value_(value) {}
  Int(Assumptions& assumptions, Size size);

  /// Its value, if that is the same in every call.
  std::optional<Index> known() const {
    return assumptions_ == nullptr ? std::optional(value_) : std::nullopt;
  }
  /// Its value in the call at hand, for messages and for choices that change no result.
  Index hint() const {
    return assumptions_ == nullptr ? value_ : assumptions_->hints()[Size(value_)];
  }
  /// The same, which a guard then requires of every call.
  Index fixed() const;
  Size in(Sizes& sizes) const {
    return assumptions_ == nullptr ? sizes.constant(value_) : Size(value_);
  }

  /// Whether both are one formula. It needs no guard.
  bool is_same(const Int& other) const {
    return assumptions_ == other.assumptions_ && value_ == other.value_;
  }

  friend Int operator+(const Int& a, const Int& b) { return apply(Arithmetic::add, a, b); }
  friend Int operator*(const Int& a, const Int& b) { return apply(Arithmetic::multiply, a, b); }
  friend Int operator-(const Int& a) { return a * -1; }
  friend Int operator-(const Int& a, const Int& b) { return a + -b; }
  /// Both round down.
  friend Int operator/(const Int& a, const Int& b) { return apply(Arithmetic::divide, a, b); }
  friend Int operator%(const Int& a, const Int& b) { return a - a / b * b; }

  friend bool operator==(const Int& a, const Int& b) { return compare(a, b, Assumptions::zero); }
  friend bool operator<(const Int& a, const Int& b) { return compare(a, b, Assumptions::negative); }
  friend bool operator>(const Int& a, const Int& b) { return b < a; }
  friend bool operator<=(const Int& a, const Int& b) { return !(b < a); }
  friend bool operator>=(const Int& a, const Int& b) { return !(a < b); }

  static Int apply(Arithmetic arithmetic, const Int& a, const Int& b);

 private:
  static bool compare(const Int& a, const Int& b, unsigned signs);

  Assumptions* assumptions_ = nullptr;
  Index value_;  ///< With assumptions, a Size.
};

using Ints = std::vector<Int>;

inline Int divide_up(const Int& a, const Int& b) { return (a + b - 1) / b; }
Int product(std::span<const Int> factors);
/// Of the call at hand.
Dims hints_of(const Ints& shape);

/// As in NumPy. Throws Error if they do not fit.
Ints broadcast(const Ints& a, const Ints& b);

}  // namespace treadle::graph
