// Seeded draws that are the same with every compiler, so that a seed names one case everywhere.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "support/tensor.hpp"
#include "treadle/options.hpp"

namespace treadle::test {

/// The sizes of a matrix product: [rows, depth] times [depth, columns].
struct ProductShape {
  Index rows = 0;
  Index depth = 0;
  Index columns = 0;
};

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// Both ends are included.
  Index between(Index low, Index high);
  bool one_in(Index count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }

  /// Uniform, with a mean of 0 and this standard deviation.
  Values values(Index count, double deviation = 1);
  /// Whole numbers in [-limit, limit].
  Values integers(Index count, Index limit);
  /// Zeros and ones.
  Values bits(Index count);

  DataType type() { return pick({DataType::f32, DataType::f32, DataType::bf16, DataType::f16}); }
  Math math() { return pick({Math::f32, Math::f32, Math::bf16, Math::fast, Math::f16}); }
  Edge edge() { return pick({Edge::front, Edge::back}); }
  Activation activation();
  /// From 1 to 64, and often few.
  int workers();

  /// Sizes from zero up, crowded around the edges of vectors, tiles and blocks.
  ProductShape product_shape(Index max_multiply_adds);

  /// Unwritten. Half are dense; the others' axes are permuted, padded, spaced out or reversed.
  Tensor output(const Dims& shape, DataType type);
  /// Filled with `values`, in any layout of `output`, and now and then with a stride of zero.
  Tensor input(const Dims& shape, DataType type, double deviation = 1);

 private:
  std::uint64_t next();
  Index size();
  Dims strides(const Dims& shape);

  std::uint64_t state_;
};

}  // namespace treadle::test
