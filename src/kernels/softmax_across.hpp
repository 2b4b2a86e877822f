// Both passes of softmax on rows that lie side by side, so that each has a lane of its own.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/functions.hpp"
#include "kernels/norm_blocks.hpp"
#include "kernels/norm_steps.hpp"

namespace treadle::kernels {

template <class Isa>
class SoftmaxAcross {
  using Vec = typename Isa::Vec;
  using F = Functions<Isa>;

 public:
  [[gnu::noinline]] static void forward(const SoftmaxRows work) {
    Vec maxima[most_vectors];
    // The largest values are counted apart, or their ones would swallow the rest in a logarithm.
    Vec ties[most_vectors];
    Vec rests[most_vectors];
    const Index vectors = ceil_div(work.rows, Isa::lanes);
    for (Index v = 0; v < vectors; ++v) maxima[v] = Isa::splat(minus_infinity);
    visit(work.rows, work.length, [&](const Place& at) TREADLE_LAMBDA {
      maxima[at.vector] = Isa::at_least(maxima[at.vector], at.read(work.input));
    });
    for (Index v = 0; v < vectors; ++v) {
      if (work.zeroes_masked_rows) maxima[v] = maxima[v] == minus_infinity ? Vec{} : maxima[v];
      ties[v] = rests[v] = Vec{};
    }
    visit(work.rows, work.length, [&](const Place& at) TREADLE_LAMBDA {
      const Vec x = at.read(work.input) - maxima[at.vector];
      const Vec weight = F::template scaled_exp<F::headroom>(x);
      if (!work.logarithm) at.write(work.output, weight);
      ties[at.vector] += x == 0 ? weight : Vec{};
      rests[at.vector] += x == 0 ? Vec{} : weight;
    });
    Vec totals[most_vectors];
    Vec scales[most_vectors];
    for (Index v = 0; v < vectors; ++v) {
      totals[v] = ties[v] + rests[v];
      scales[v] = work.logarithm ? log1p((ties[v] - F::scaled_one + rests[v]) / F::scaled_one)
                                 : 1 / totals[v];
    }
    visit(work.rows, work.length, [&](const Place& at) TREADLE_LAMBDA {
      const Vec y = work.logarithm ? at.read(work.input) - maxima[at.vector] - scales[at.vector]
                                   : at.read(work.output) * scales[at.vector];
      at.write(work.output, totals[at.vector] == 0 ? Vec{} : y);
    });
  }

  [[gnu::noinline]] static void backward(const SoftmaxGradientRows work) {
    Vec totals[most_vectors] = {};
    Vec outputs[most_vectors] = {};
    visit(work.rows, work.length, [&](const Place& at) TREADLE_LAMBDA {
      const Vec g = at.read(work.output_gradient);
      const Vec y = at.read(work.output);
      totals[at.vector] += work.logarithm ? g : g * y;
      outputs[at.vector] += y;
    });
    visit(work.rows, work.length, [&](const Place& at) TREADLE_LAMBDA {
      const Vec g = at.read(work.output_gradient);
      const Vec y = at.read(work.output);
      const Vec total = totals[at.vector];
      Vec result = work.logarithm ? g - F::template scaled_exp<0>(y) * total : y * (g - total);
      if (work.zeroes_masked_rows) result = outputs[at.vector] == 0 ? Vec{} : result;
      at.write(work.input_gradient, result);
    });
  }

 private:
  static constexpr Index most_vectors = most_rows_across / Isa::lanes;

  /// One column of a vector of rows.
  struct Place {
    Index column;
    Index vector;
    Index count;

    TREADLE_INLINE float* in(const Matrix& matrix) const {
      return matrix.floats() + column * matrix.column_stride + vector * Isa::lanes;
    }
    TREADLE_INLINE Vec read(const Matrix& matrix) const { return load<Isa>(in(matrix), count); }
    TREADLE_INLINE void write(const Matrix& matrix, Vec values) const {
      store<Isa>(in(matrix), values, count);
    }
  };

  template <class Body>
  TREADLE_INLINE static void visit(Index rows, Index length, const Body& body) {
    for (Index column = 0; column < length; ++column) {
      Index vector = 0;
      for_each_vector<Isa>(
          rows, [&](Index, Index count) TREADLE_LAMBDA { body(Place{column, vector++, count}); });
    }
  }

  /// The second term makes up for the rounding of 1 + x.
  TREADLE_INLINE static Vec log1p(Vec x) {
    const Vec sum = 1 + x;
    return F::log(sum) + (x - (sum - 1)) / sum;
  }
};

}  // namespace treadle::kernels
