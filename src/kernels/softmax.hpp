// Softmax along whole rows, and the running softmax down the columns of attention's scores.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/functions.hpp"
#include "kernels/norm_steps.hpp"
#include "kernels/softmax_across.hpp"

namespace treadle::kernels {

template <class Isa>
class Softmax {
  using Vec = typename Isa::Vec;
  using F = Functions<Isa>;
  using Fold = Folds<Isa>;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void along_rows(const SoftmaxRows& work) {
    if (work.input.column_stride != 1) return SoftmaxAcross<Isa>::forward(work);
    work.may_flush ? weigh_rows<0>(work) : weigh_rows<F::headroom>(work);
  }

  static void weigh_scores(const ScoreBlock& given) {
    const ScoreBlock work = given;
    for (Index query = 0; query < work.queries; query += lanes) {
      const Vec before =
          work.is_first ? Isa::splat(minus_infinity) : load<Isa>(work.maxima + query);
      const Vec maximum = Isa::at_least(before, scale_and_mask(work, query));
      // While a query has seen no key, its weights are zero rather than NaN.
      const Vec shift = maximum == minus_infinity ? Vec{} : maximum;
      Vec total = exponentiate(work, query, shift);
      if (!work.is_first) {
        const Vec correction = exp(before - shift);
        store<Isa>(work.corrections + query, correction);
        total = Isa::fma(load<Isa>(work.totals + query), correction, total);
      }
      if (work.is_last) total = total == 0 ? Vec{} : 1 / total;
      store<Isa>(work.maxima + query, maximum);
      store<Isa>(work.totals + query, total);
    }
  }

 private:
  /// Attention's weights go on into a product, which denormals would slow down and add nothing to.
  TREADLE_INLINE static Vec exp(Vec x) { return F::template scaled_exp<0>(x); }

  /// Where one value outweighs all others, their share is summed apart, or its 1 would swallow
  /// them.
  template <int Shift>
  static float log_of_total(const float* input, Index length, float maximum, float total) {
    constexpr float one = 1 << Shift;
    if (!(total < 1.125F * one)) return __builtin_logf(total / one);
    const auto unless_largest = [&](Index column, Index count) TREADLE_LAMBDA {
      const Vec x = load<Isa>(input + column, count) - maximum;
      return x == 0 ? Vec{} : F::template scaled_exp<Shift>(x);
    };
    return __builtin_log1pf(
        static_cast<float>(Fold::template add<false>(length, unless_largest).values) / one);
  }

  /// The weights and their total are 2^Shift times too large, which cancels. Each pass over a short
  /// row waits for the one before, so several rows take each pass together, and overlap.
  template <int Shift>
  static void weigh_rows(const SoftmaxRows work) {
    constexpr Index most_together = 8;
    constexpr Index longest_together = 512;
    const Index together = work.length <= longest_together ? most_together : 1;
    for (Index first = 0; first < work.rows; first += together) {
      const Index rows = smaller(together, work.rows - first);
      float maxima[most_together];
      float totals[most_together];
      for (Index i = 0; i < rows; ++i) {
        maxima[i] = Fold::maximum(row_of(work.input, first + i), work.length);
        if (work.zeroes_masked_rows && maxima[i] == minus_infinity) maxima[i] = 0;
      }
      for (Index i = 0; i < rows; ++i) totals[i] = weigh_row<Shift>(work, first + i, maxima[i]);
      for (Index i = 0; i < rows; ++i) finish_row<Shift>(work, first + i, maxima[i], totals[i]);
    }
  }

  /// Returns the total.
  template <int Shift>
  TREADLE_INLINE static float weigh_row(const SoftmaxRows& work, Index row, float maximum) {
    const float* input = row_of(work.input, row);
    float* output = row_of(work.output, row);
    const auto weigh = [&](Index column, Index count) TREADLE_LAMBDA {
      const Vec weight = F::template scaled_exp<Shift>(load<Isa>(input + column, count) - maximum);
      if (!work.logarithm) store<Isa>(output + column, weight, count);
      return weight;
    };
    return static_cast<float>(Fold::template add<false>(work.length, weigh).values);
  }

  template <int Shift>
  TREADLE_INLINE static void finish_row(const SoftmaxRows& work, Index row, float maximum,
                                        float total) {
    const float* input = row_of(work.input, row);
    float* output = row_of(work.output, row);
    if (work.totals != nullptr) {
      work.maxima[row] = maximum;
      work.totals[row] = total;
    }
    const float scale =
        work.logarithm ? log_of_total<Shift>(input, work.length, maximum, total) : 1 / total;
    for_each_vector<Isa>(work.length, [&](Index column, Index count) TREADLE_LAMBDA {
      const Vec y = total == 0       ? Vec{}
                    : work.logarithm ? load<Isa>(input + column, count) - maximum - scale
                                     : load<Isa>(output + column, count) * scale;
      store<Isa>(output + column, y, count);
    });
  }

  /// For one vector of queries. Returns their maxima.
  TREADLE_INLINE static Vec scale_and_mask(const ScoreBlock& work, Index query) {
    const Vec hidden = Isa::splat(minus_infinity);
    const Vec scale = Isa::splat(work.scale);
    const Index first_hidden = query + work.diagonal + 1;
    Vec maximum = hidden;
    const auto for_keys = [&](const auto& scaled) TREADLE_LAMBDA {
      float* scores = work.scores.floats() + query;
      const auto keep = [&](Vec x) TREADLE_LAMBDA {
        maximum = Isa::at_least(maximum, x);
        store<Isa>(scores, x);
        scores += work.scores.row_stride;
      };
      Index key = 0;
      for (; key < smaller(work.keys, first_hidden); ++key) keep(scaled(load<Isa>(scores), key));
      for (; key < work.keys; ++key) {
        const auto last_blind_lane = static_cast<float>(key - first_hidden);
        keep(Fold::lane_numbers() > last_blind_lane ? scaled(load<Isa>(scores), key) : hidden);
      }
    };
    const float* mask = work.mask.floats();
    const Index stride = work.mask.row_stride;
    if (!work.mask) {
      for_keys([&](Vec x, Index) TREADLE_LAMBDA { return x * scale; });
    } else if (work.mask.column_stride == 0) {
      for_keys([&](Vec x, Index key)
                   TREADLE_LAMBDA { return Isa::fma(x, scale, Isa::splat(mask[key * stride])); });
    } else {
      for_keys([&](Vec x, Index key) TREADLE_LAMBDA {
        return Isa::fma(x, scale, load<Isa>(mask + key * stride + query, work.queries - query));
      });
    }
    return maximum;
  }

  /// For one vector of queries. Returns their totals.
  TREADLE_INLINE static Vec exponentiate(const ScoreBlock& work, Index query, Vec shift) {
    Vec total{};
    float* scores = work.scores.floats() + query;
    for (Index key = 0; key < work.keys; ++key, scores += work.scores.row_stride) {
      const Vec weight = exp(load<Isa>(scores) - shift);
      store<Isa>(scores, weight);
      total += weight;
    }
    return total;
  }
};

}  // namespace treadle::kernels
