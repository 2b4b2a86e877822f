// From f32 to 8 bits.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/rotate.hpp"

namespace treadle::kernels {

template <class Isa>
class Quantizer {
  using Vec = typename Isa::Vec;
  using Integers = typename Isa::Integers;
  using Bytes = typename Isa::Bytes;
  static constexpr Index lanes = Isa::lanes;
  static constexpr Index chunk = sizeof(Bytes);

 public:
  static void round_activations(const RowRounding& given) {
    const RowRounding work = given;
    const int offset = offset_of(work.target.type);
    // Finding a step takes a hundred cycles of waiting, so short rows take each stage together.
    constexpr Index most_together = 16;
    const Index stride = round_up(work.rotated_depth, rotation_block);
    const Index together =
        larger(1, smaller(most_together, quotient(least_rounding_buffer, stride)));
    for (Index first = 0; first < work.rows; first += together) {
      const Index count = smaller(together, work.rows - first);
      Integers largest[most_together];
      for (Index i = 0; i < count; ++i) {
        largest[i] =
            Rotation<Isa>::rotate(work.source.floats() + (first + i) * work.source.row_stride,
                                  work.depth, work.buffer + i * stride, work.rotated_depth);
      }
      float inverses[most_together];
      for (Index i = 0; i < count; ++i) {
        const Step step = step_for(largest[i], 127);
        inverses[i] = step.inverse;
        store_bytes(work.scales + (first + i) * work.target.row_stride,
                    Quantization{step.size, offset});
      }
      for (Index i = 0; i < count; ++i) {
        round_row(work.buffer + i * stride, work.rotated_depth, inverses[i], offset,
                  work.target.data + (first + i) * work.target.row_stride);
      }
    }
  }

  static void round_weights(const RowRounding& work) {
    const Index depth = work.rotated_depth > 0 ? work.rotated_depth : work.depth;
    for (Index row = 0; row < work.rows; ++row) {
      // An even count of steps, so that the largest weight stays exact in a pair that must be even.
      const float inverse = stage_weights(work, row, 126);
      for (Index k = depth; k % safe_pair_group != 0; ++k) work.buffer[k] = 0;
      for (Index k = 0; k < depth; k += safe_pair_group) {
        round_group(work.buffer + k, inverse, work.target.at(row, k));
      }
    }
  }

  static void scale_weights(const RowRounding& work) {
    for (Index row = 0; row < work.rows; ++row) {
      const float inverse = stage_weights(work, row, 8 * largest_sub_scale);
      for (Index k = 0; k < round_up(work.rotated_depth, sub_scale_group); k += lanes) {
        const Vec x = load<Isa>(work.buffer + k, work.rotated_depth - k) * inverse;
        store<Isa>(work.target.at(row, k), x == x ? x : 0);  // NOLINT
      }
    }
  }

  static void find_range(Index rows, Index columns, const Matrix& values, ValueRange& range) {
    // As integers, positive floats are in order if signed, and negative ones if unsigned.
    using Words = typename Isa::Words;
    Integers greatest = bits_as<Integers>(Isa::splat(range.greatest));
    Words least = bits_as<Words>(Isa::splat(range.least));
    for (Index row = 0; row < rows; ++row) {
      const float* line = values.floats() + row * values.row_stride;
      for_each_vector<Isa>(columns, [&](Index column, Index count) TREADLE_LAMBDA {
        const auto x = bits_as<Integers>(load<Isa>(line + column, count));
        greatest = x > greatest ? x : greatest;
        least = bits_as<Words>(x) > least ? bits_as<Words>(x) : least;
      });
    }
    const Integers below = bits_as<Integers>(least) < 0 ? bits_as<Integers>(least) & 0x7fffffff : 0;
    range = {-largest_of(below), largest_of(greatest)};
    if (!__builtin_isfinite(range.least + range.greatest)) range = {nan, nan};
  }

  static void quantize(const AffineRounding& given) {
    const AffineRounding work = given;
    const int offset = offset_of(work.target.type);
    const std::int32_t zero_point = work.zero_point - offset;
    const Vec least = Isa::splat(static_cast<float>(-128 - zero_point));
    const Vec greatest = Isa::splat(static_cast<float>(127 - zero_point));
    const auto round = [&](Vec x) TREADLE_LAMBDA {
      x = Isa::at_most(Isa::at_least(x * work.factor, least), greatest);
      return Isa::round_to_integers(x == x ? x : 0) + zero_point;  // NOLINT
    };
    for (Index row = 0; row < work.rows; ++row) {
      const float* source = work.source.floats() + row * work.source.row_stride;
      std::byte* target = work.target.data + row * work.target.row_stride;
      Index k = 0;
      for (; k + chunk <= work.columns; k += chunk) {
        store_bytes(target + k, bytes_of(source + k, chunk, offset, round));
      }
      if (k == work.columns) continue;
      const Bytes last = bytes_of(source + k, work.columns - k, offset, round);
      copy_short<chunk / 2, 1>(target + k, &last, work.columns - k);
    }
  }

 private:
  static constexpr float nan = __builtin_nanf("");

  struct Step {
    float size;
    float inverse;
  };

  /// Of the bits of magnitudes.
  TREADLE_INLINE static float largest_of(Integers bits) {
    const auto larger_bits = [](Vec a, Vec b) TREADLE_LAMBDA {
      return bits_as<Integers>(a) > bits_as<Integers>(b) ? a : b;
    };
    return Folds<Isa>::template fold_lanes<lanes / 2>(bits_as<Vec>(bits), larger_bits);
  }

  TREADLE_INLINE static Step step_for(Integers largest_bits, float steps) {
    constexpr float least = 0x1p-119F;  // Its step and the inverse are still normal numbers.
    // In any rounding mode, the largest value must not pass the last step.
    constexpr float margin = 1 - 0x1p-20F;
    float largest = largest_of(largest_bits);
    if (!__builtin_isfinite(largest)) return {nan, 0};
    if (largest < least) largest = least;
    return {largest / steps, steps * margin / largest};
  }

  /// Brings a row into the buffer, and stores its scale. Returns what turns its values into steps.
  [[gnu::noinline]] static float stage_weights(const RowRounding& work, Index row, float steps) {
    const bool rotates = work.rotated_depth > 0;
    const float* source = work.source.floats() + row * work.source.row_stride;
    Integers largest{};
    if (rotates) {
      largest = Rotation<Isa>::rotate(source, work.depth, work.buffer, work.rotated_depth);
    } else {
      for (Index k = 0; k < work.depth; k += lanes) {
        const Vec x = load<Isa>(source + k, work.depth - k);
        Rotation<Isa>::take_in(largest, x);
        store<Isa>(work.buffer + k, x);
      }
    }
    const Step step = step_for(largest, steps);
    // It makes up for the shrinking of both factors.
    const float shrinkage = rotates ? Rotation<Isa>::shrinkage : 1;
    store_bytes(work.scales + row * work.target.row_bytes(),
                Quantization{step.size * shrinkage * shrinkage});
    return step.inverse;
  }

  template <class Round>
  TREADLE_INLINE static Bytes bytes_of(const float* source, Index count, int offset,
                                       const Round& round) {
    const auto part = [&](Index i) TREADLE_LAMBDA {
      return round(load<Isa>(source + i * lanes, count - i * lanes));
    };
    return Isa::narrow_to_bytes(part(0), part(1), part(2), part(3)) ^
           static_cast<std::uint8_t>(offset);
  }

  /// Writes whole chunks.
  TREADLE_INLINE static void round_row(const float* values, Index depth, float inverse, int offset,
                                       std::byte* target) {
    const auto round = [=](Vec x) TREADLE_LAMBDA { return Isa::round_to_integers(x * inverse); };
    Index k = 0;
    for (; k + chunk <= depth; k += chunk) {
      store_bytes(target + k, bytes_of(values + k, chunk, offset, round));
    }
    if (k < depth) store_bytes(target + k, bytes_of(values + k, depth - k, offset, round));
  }

  /// Makes the pairs safe. Each lane of a quad is at the same place in its pair.
  TREADLE_INLINE static void round_group(const float* values, float inverse, std::byte* target) {
    using Quads = GenericIsa<Isa, 4>;
    using Quad = typename Quads::Integers;
    Quad nearest[4];
    Quad even[4];
    Quad is_unsafe{};
    TREADLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      auto x = load_bytes<typename Quads::Vec>(values + 4 * i) * inverse;
      x = x == x ? x : 0;  // NOLINT
      nearest[i] = Quads::round_to_integers(x);
      even[i] = 2 * Quads::round_to_integers(x * 0.5F);
      const Quad sum = nearest[i] + __builtin_shufflevector(nearest[i], nearest[i], 1, 0, 3, 2);
      is_unsafe |= (sum > safe_pair_sum) | (sum < -safe_pair_sum);
    }
    const auto chosen = [&](int i) TREADLE_LAMBDA { return is_unsafe != 0 ? even[i] : nearest[i]; };
    store_bytes(target, Quads::narrow_to_bytes(chosen(0), chosen(1), chosen(2), chosen(3)));
  }
};

}  // namespace treadle::kernels
