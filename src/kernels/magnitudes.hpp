// The largest magnitude of each pixel, by which Winograd's guard judges a tile.
#pragma once

#include "kernels/access.hpp"
#include "kernels/conv_steps.hpp"

namespace treadle::kernels {

/// Magnitudes are compared as integers, which keeps their order and puts NaN above infinity.
template <class Isa>
class Magnitudes {
  using Vec = typename Isa::Vec;
  using Bits = typename VectorOf<std::int32_t, Isa::lanes>::type;
  static constexpr std::int32_t all_but_sign = 0x7fffffff;
  static constexpr std::int32_t infinity_bits = 0x7f800000;
  /// The lanes of 128 bits: that many pixels share the shuffles that fold their vectors.
  static constexpr int batch = 4;
  using Batch = typename VectorOf<std::int32_t, batch>::type;

 public:
  static void of_pixels(const PixelMagnitudes& given) {
    const PixelMagnitudes work = given;
    for (Index first = 0; first < work.pixels; first += batch) {
      // A short batch repeats its last pixel.
      Index pixels[batch];
      TREADLE_UNROLL
      for (int i = 0; i < batch; ++i) pixels[i] = smaller(first + i, work.pixels - 1);
      Bits largest[batch] = {};
      for_each_vector<Isa>(work.channels, [&](Index channel, Index count) TREADLE_LAMBDA {
        TREADLE_UNROLL
        for (int i = 0; i < batch; ++i) {
          const Vec x = load<Isa>(work.source + pixels[i] * work.pixel_stride + channel, count);
          largest[i] = max(largest[i], bits_as<Bits>(x) & all_but_sign);
        }
      });
      const Batch folded = fold(largest);
      const Batch infinity = Batch{} + infinity_bits;
      const Batch found = folded < infinity ? folded : infinity;
      float* target = work.largest + first;
      if (first + batch <= work.pixels) {
        store_bytes(target, max(found, load_bytes<Batch>(target)));
        continue;
      }
      for (int i = 0; first + i < work.pixels; ++i) {
        store_bytes(target + i, max<std::int32_t>(found[i], load_bytes<std::int32_t>(target + i)));
      }
    }
  }

 private:
  template <class Value>
  TREADLE_INLINE static Value max(Value a, Value b) {
    return a > b ? a : b;
  }

  /// Halves the lanes that each of two vectors has in every `Span`, and interleaves what is left.
  template <int Span, int Block>
  TREADLE_INLINE static Bits fold_pair(Bits a, Bits b) {
    return max(bits_as<Bits>(zip<Isa, Span, Block, 0>(bits_as<Vec>(a), bits_as<Vec>(b))),
               bits_as<Bits>(zip<Isa, Span, Block, 1>(bits_as<Vec>(a), bits_as<Vec>(b))));
  }

  /// Lane i of the result is the largest lane of x[i].
  TREADLE_INLINE static Batch fold(const Bits (&x)[batch]) {
    Bits folded = fold_pair<4, 1>(fold_pair<4, 1>(x[0], x[2]), fold_pair<4, 1>(x[1], x[3]));
    if constexpr (Isa::lanes >= 8) folded = fold_pair<8, 4>(folded, folded);
    if constexpr (Isa::lanes >= 16) folded = fold_pair<16, 8>(folded, folded);
    return __builtin_shufflevector(folded, folded, 0, 1, 2, 3);
  }
};

}  // namespace treadle::kernels
