// Attention's dropout, and the backward pass of its softmax.
#pragma once

#include "kernels/attention_steps.hpp"
#include "kernels/folds.hpp"
#include "kernels/functions.hpp"

namespace treadle::kernels {

template <class Isa>
class AttentionWeights {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using Integers = typename Isa::Integers;
  using F = Functions<Isa>;
  using Fold = Folds<Isa>;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void drop(const DroppedWeights& given) {
    const DroppedWeights work = given;
    const Dropper dropper(work.dropout, work.queries);
    for (Index key = 0; key < work.keys; ++key) {
      const Words key_word = dropper.key_word(key);
      float* weights = work.weights.floats() + key * work.weights.row_stride;
      for (Index query = 0; query < work.queries; query += lanes) {
        store<Isa>(weights + query,
                   dropper.unless_dropped(load<Isa>(weights + query), key_word, query));
      }
    }
  }

  static void log_sum_exp(const SoftmaxTotals& work) {
    for (Index query = 0; query < work.queries; query += lanes) {
      const Vec reciprocal = load<Isa>(work.reciprocals + query);
      const Vec result = load<Isa>(work.maxima + query) - F::log(reciprocal);
      store<Isa>(work.maxima + query, reciprocal == 0 ? Vec{} : result);
    }
  }

  /// A vector of rows at a time, so that one transposition adds the lanes of all.
  static void dot_rows(const RowDots& given) {
    const RowDots work = given;
    for (Index first = 0; first < work.rows; first += lanes) {
      Vec sums[lanes] = {};
      for (Index i = 0; i < smaller(lanes, work.rows - first); ++i) {
        const Row<Isa> left(work.left, first + i);
        const Row<Isa> right(work.right, first + i);
        Vec sum{};
        for (Index column = 0; column < work.length; column += lanes) {
          const Index count = work.length - column;
          const Vec factor = round_to<Isa>(work.left_rounding, left.load(column, count));
          sum = Isa::fma(factor, right.load(column, count), sum);
        }
        sums[i] = sum;
      }
      transpose<Isa>(sums);
      for (Index i = 1; i < lanes; ++i) sums[0] += sums[i];
      store<Isa>(work.dots + first, sums[0]);
    }
  }

  static void score_gradients(const ScoreGradients& work) {
    work.dropout != nullptr ? differentiate<true>(work) : differentiate<false>(work);
  }

 private:
  /// Each query and each key gets a well-mixed word, so a weight's hash needs only one multiply.
  /// The multiplier is the key's own, which keeps two queries with similar words apart.
  class Dropper {
   public:
    TREADLE_INLINE Dropper(const WeightDropout& dropout, Index queries) : dropout_(dropout) {
      const auto numbers = bits_as<Words>(__builtin_convertvector(Fold::lane_numbers(), Integers));
      for (Index query = 0; query < queries; query += lanes) {
        const auto first = static_cast<std::uint32_t>(dropout.first_query + query);
        store_bytes(query_words_ + query, hash(numbers + first, dropout.query_stream));
      }
    }

    TREADLE_INLINE Words key_word(Index key) const {
      const auto number = static_cast<std::uint32_t>(dropout_.first_key + key);
      return Words{} + (hash(number, dropout_.key_stream) | 1);
    }

    TREADLE_INLINE Vec unless_dropped(Vec x, Words key_word, Index query) const {
      const Words word = (load_bytes<Words>(query_words_ + query) ^ key_word) * key_word;
      return bits_as<Integers>(word) < dropout_.threshold ? Vec{} : x;
    }

   private:
    /// Two rounds of MurmurHash3's finaliser, each with half of the stream.
    template <class Word>
    TREADLE_INLINE static Word hash(Word x, std::uint64_t stream) {
      for (int round = 0; round < 2; ++round, stream >>= 32) {
        x += static_cast<std::uint32_t>(stream);
        x = (x ^ (x >> 16)) * 0x85ebca6bU;
        x = (x ^ (x >> 13)) * 0xc2b2ae35U;
        x ^= x >> 16;
      }
      return x;
    }

    WeightDropout dropout_;
    alignas(cache_line_bytes) std::uint32_t query_words_[most_block_queries];
  };

  template <bool Drops>
  static void differentiate(const ScoreGradients work) {
    const Dropper dropper(Drops ? *work.dropout : WeightDropout{}, Drops ? work.queries : 0);
    const Vec scale = Isa::splat(work.scale);
    const Vec growth = Isa::splat(Drops ? work.dropout->scale : 1);
    const bool has_full_mask = work.mask && work.mask.column_stride != 0;
    for (Index key = 0; key < work.keys; ++key) {
      const Words key_word = dropper.key_word(key);
      const float* mask = work.mask.from(key, 0).floats();
      const Vec key_mask = work.mask ? Isa::splat(*mask) : Vec{};
      const Index blind_queries = key - work.diagonal;
      for (Index query = 0; query < work.queries; query += lanes) {
        const Index at = key * work.stride + query;
        Vec x = Isa::fma(load<Isa>(work.scores + at), scale,
                         has_full_mask ? load<Isa>(mask + query, work.queries - query) : key_mask);
        if (query < blind_queries) {
          const auto blind_lanes = static_cast<float>(blind_queries - query);
          x = Fold::lane_numbers() < blind_lanes ? Isa::splat(minus_infinity) : x;
        }
        const Vec weight = F::template scaled_exp<0>(x - load<Isa>(work.shifts + query)) *
                           load<Isa>(work.factors + query);
        const Vec kept = Drops ? dropper.unless_dropped(growth, key_word, query) : growth;
        const Vec gradient =
            weight * (load<Isa>(work.gradients + at) * kept - load<Isa>(work.centres + query));
        store<Isa>(work.scores + at, weight * kept);
        store<Isa>(work.gradients + at, gradient * scale);
        if (work.mask_gradients != nullptr) store<Isa>(work.mask_gradients + at, gradient);
      }
    }
  }
};

}  // namespace treadle::kernels
