// Both passes of layer norm and RMS norm.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/norm_blocks.hpp"

namespace treadle::kernels {

template <class Isa>
class RowNorms {
  using Vec = typename Isa::Vec;
  using Fold = Folds<Isa>;

 public:
  static void normalize(const NormRows& given) {
    const NormRows work = given;
    // Short rows are measured several at a time, so that their roots and divisions overlap.
    const Index batch = larger(1, smaller(most_batched, quotient(kib, larger(work.length, 1))));
    for (Index first = 0; first < work.rows; first += batch) {
      const Index end = smaller(first + batch, work.rows);
      Moments all[most_batched];
      for (Index row = first; row < end; ++row) all[row - first] = moments_of(work, row);
      for (Index row = first; row < end; ++row) {
        const Vec centre = Isa::splat(all[row - first].centre);
        const Vec excess = Isa::splat(all[row - first].excess);
        const Vec factor = Isa::splat(all[row - first].factor);
        const float* input = row_of(work.input, row);
        const float* later = row_of(work.input, smaller(row + batch, work.rows - 1));
        float* output = row_of(work.output, row);
        for_each_vector<Isa>(work.length, [&](Index column, Index count) TREADLE_LAMBDA {
          __builtin_prefetch(later + column);
          Vec y = (load<Isa>(input + column, count) - centre - excess) * factor;
          if (work.weight != nullptr) y *= load<Isa>(work.weight + column, count);
          if (work.bias != nullptr) y += load<Isa>(work.bias + column, count);
          store<Isa>(output + column, y, count);
        });
      }
    }
  }

  /// With n the normalized input and g the output's gradient times the weight, the input's gradient
  /// is (g - the mean of g - n * the mean of g * n) * inverse_deviation.
  static void gradient(const NormGradientRows& given) {
    const NormGradientRows work = given;
    const double share = 1 / static_cast<double>(work.length);
    for (Index row = 0; row < work.rows; ++row) {
      const float* input = row_of(work.input, row);
      const float* output_gradient = row_of(work.output_gradient, row);
      const float mean = work.means[row];
      const float factor = work.inverse_deviations[row];
      const auto weighted = [&](Vec g, Index column, Index count) TREADLE_LAMBDA {
        return work.weight == nullptr ? g : g * load<Isa>(work.weight + column, count);
      };
      const auto terms = [&](Index column, Index count) TREADLE_LAMBDA {
        const Vec g = load<Isa>(output_gradient + column, count);
        const Vec n = (load<Isa>(input + column, count) - mean) * factor;
        if (work.weight_sums != nullptr) {
          float* weight_sum = work.weight_sums + column;
          float* bias_sum = work.bias_sums + column;
          store<Isa>(weight_sum, Isa::fma(g, n, load<Isa>(weight_sum, count)), count);
          store<Isa>(bias_sum, g + load<Isa>(bias_sum, count), count);
        }
        return typename Fold::Pair{weighted(g, column, count), n};
      };
      const auto sums = Fold::template add<true>(work.length, terms);
      if (!work.input_gradient) continue;

      const Vec shift = Isa::splat(work.centres ? static_cast<float>(sums.values * share) : 0);
      const Vec slope = Isa::splat(static_cast<float>(-sums.products * share * factor));
      float* result = row_of(work.input_gradient, row);
      for_each_vector<Isa>(work.length, [&](Index column, Index count) TREADLE_LAMBDA {
        const Vec g = weighted(load<Isa>(output_gradient + column, count), column, count);
        const Vec deviation = load<Isa>(input + column, count) - mean;
        store<Isa>(result + column, Isa::fma(deviation, slope, g - shift) * factor, count);
      });
    }
  }

 private:
  static constexpr Index most_batched = 16;

  /// The mean is centre + excess, since one f32 cannot hold a large mean closely enough.
  struct Moments {
    float centre;
    float excess;
    float factor;
  };

  TREADLE_INLINE static Moments moments_of(const NormRows& work, Index row) {
    if (work.statistics != RowStatistics::given) {
      Moments exact = measure(work, row);
      work.means[row] = exact.centre + exact.excess;
      work.inverse_deviations[row] = exact.factor;
      if (work.statistics == RowStatistics::exact) return exact;
    }
    return {work.means[row], 0, work.inverse_deviations[row]};
  }

  /// One pass is enough unless the mean outweighs the deviation, so that the variance would cancel.
  TREADLE_INLINE static Moments measure(const NormRows& work, Index row) {
    const double share = 1 / static_cast<double>(larger(work.length, 1));
    float centre = 0;
    for (bool is_centred = false;; is_centred = true) {
      const auto sums = Fold::deviations(row_of(work.input, row), work.length, centre);
      const double excess = work.centres ? sums.values * share : 0;
      const double variance = sums.products * share - excess * excess;
      if (is_centred || !work.centres || (excess * excess <= variance && variance < 1e30)) {
        const float spread = (variance < 0 ? 0 : static_cast<float>(variance)) + work.epsilon;
        return {centre, static_cast<float>(excess), 1 / __builtin_sqrtf(spread)};
      }
      centre = static_cast<float>(excess);
    }
  }
};

}  // namespace treadle::kernels
