// A tensor that owns guarded memory. Its elements and the gaps between them start as a signalling
// NaN, which arithmetic never yields: a stray read spoils the result, and a stray write shows.
#pragma once

#include <cstdint>
#include <vector>

#include "support/guarded_buffer.hpp"
#include "treadle/tensor.hpp"

namespace treadle::test {

/// A tensor's elements, last axis fastest. They hold a value of any type exactly.
using Values = std::vector<double>;

Index element_count(const Dims& shape);

/// Copies share the memory. A default tensor stands for "not given".
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const Dims& shape, DataType type = DataType::f32);
  Tensor(const Dims& shape, DataType type, const Dims& strides, Edge edge = Edge::back);
  /// Leaves the gaps untouched, so that the strides may span gigabytes.
  static Tensor sparse(const Dims& shape, DataType type, const Dims& strides);

  const TensorView& view() const { return view_; }
  const Dims& shape() const { return view_.shape; }
  DataType type() const { return view_.type; }
  bool given() const { return view_.given(); }

  /// The same memory, from the same first element.
  Tensor viewed_as(const Dims& shape, const Dims& strides) const;

  Values values() const;
  Tensor& assign(const Values& values);
  Tensor& fill(double value);
  /// Makes it unwritten again.
  void erase();

  /// Whether nothing at all was written.
  bool untouched() const { return written_count() == 0; }
  /// Whether every element was written, and nothing else.
  bool written_exactly() const;

 private:
  void allocate(Edge edge);
  Index written_count() const;

  GuardedBuffer buffer_;
  TensorView view_;
};

}  // namespace treadle::test
