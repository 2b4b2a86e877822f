// Rotates a row by Walsh-Hadamard transforms, each after a fixed change of signs: first inside each
// block, and then across up to eight blocks.
#pragma once

#include "kernels/access.hpp"
#include "kernels/integer_steps.hpp"

namespace treadle::kernels {

template <class Isa>
class Rotation {
  using Vec = typename Isa::Vec;
  using Integers = typename Isa::Integers;
  static constexpr int lanes = Isa::lanes;

 public:
  /// Rows are divided by it too, so that no finite one can overflow.
  static constexpr float shrinkage = 32;

  /// Returns the bits of the largest magnitudes, which order NaN last.
  TREADLE_INLINE static Integers rotate(const float* source, Index depth, float* target,
                                        Index rotated_depth) {
    const Index blocks = rotated_depth / rotation_block;
    Integers largest{};
    Integers unused{};
    Index k = 0;
    if (blocks > 1) {
      for (; k + rotation_block <= depth; k += rotation_block) {
        rotate_block<rotation_block>(source + k, rotation_block, target + k, unused);
      }
      if (k < blocks * rotation_block) {
        rotate_block<rotation_block>(source + k, depth - k, target + k, unused);
        k += rotation_block;
      }
      largest = mix_blocks(target, blocks);
    } else if (depth >= rotation_block) {
      rotate_block<rotation_block>(source, rotation_block, target, largest);
      k = rotation_block;
    }
    if (k < rotated_depth)
      rotate_end(source + k, depth - k, target + k, rotated_depth - k, largest);
    return largest;
  }

  TREADLE_INLINE static void take_in(Integers& largest, Vec x) {
    const Integers magnitude = bits_as<Integers>(x) & 0x7fffffff;
    largest = magnitude > largest ? magnitude : largest;
  }

 private:
  /// The signs are a bent function's, so a constant or alternating row spreads evenly too.
  template <int Block>
  struct Factors {
    consteval explicit Factors(float divisor) {
      constexpr int bits = __builtin_ctz(Block);
      const float size = (bits % 2 == 0 ? 1 : 0.70710678F) / (1 << bits / 2) / divisor;
      for (unsigned k = 0; k < Block; ++k) {
        values[k] = __builtin_parity(k & k >> 1 & 0b10101) != 0 ? -size : size;
      }
    }
    float values[larger(Block, lanes)] = {};
  };

  template <int Distance, int... Lane>
  TREADLE_INLINE static Vec butterfly(Vec x, std::integer_sequence<int, Lane...> all) {
    // The product is exact, so fusing it changes no bit.
    const Vec signs = {((Lane & Distance) != 0 ? -1.0F : 1.0F)...};
    return Isa::fma(x, signs, shuffle<Swap<Distance>>(x, x, all));
  }

  template <int Block, int Distance = 1, int Count>
  TREADLE_INLINE static void butterflies(Vec (&x)[Count]) {
    TREADLE_UNROLL
    for (int i = 0; i < Count; ++i) {
      if constexpr (Distance < lanes) {
        x[i] = butterfly<Distance>(x[i], std::make_integer_sequence<int, lanes>{});
      } else if (constexpr int apart = Distance / lanes; (i & apart) == 0) {
        const Vec difference = x[i] - x[i | apart];
        x[i] += x[i | apart];
        x[i | apart] = difference;
      }
    }
    if constexpr (2 * Distance < Block) butterflies<Block, 2 * Distance>(x);
  }

  /// Reads `count` values, and writes whole vectors.
  template <int Block>
  TREADLE_INLINE static void rotate_block(const float* source, Index count, float* target,
                                          Integers& largest) {
    static constexpr Factors<Block> factors(shrinkage);
    constexpr int vectors = ceil_div(Block, lanes);
    Vec x[vectors];
    TREADLE_UNROLL
    for (int i = 0; i < vectors; ++i) {
      x[i] = load<Isa>(source + i * lanes, smaller(count, Block) - Index{i} * lanes) *
             load<Isa>(factors.values + i * lanes);
    }
    butterflies<Block>(x);
    TREADLE_UNROLL
    for (int i = 0; i < vectors; ++i) {
      take_in(largest, x[i]);
      store<Isa>(target + i * lanes, x[i]);
    }
  }

  /// Transforms each depth across `Count` blocks.
  template <int Count>
  TREADLE_INLINE static void mix(float* first, Integers& largest) {
    static constexpr Factors<Count> factors(1);
#pragma GCC unroll 1
    for (Index k = 0; k < rotation_block; k += lanes) {
      Vec x[Count];
      TREADLE_UNROLL
      for (Index i = 0; i < Count; ++i) {
        x[i] = load<Isa>(first + i * rotation_block + k) * factors.values[i];
      }
      butterflies<Count * lanes, lanes>(x);
      TREADLE_UNROLL
      for (Index i = 0; i < Count; ++i) {
        take_in(largest, x[i]);
        store<Isa>(first + i * rotation_block + k, x[i]);
      }
    }
  }

  /// Blocks that fill no group are first mixed with the ones before them.
  template <int Count = 8>
  TREADLE_INLINE static Integers mix_blocks(float* row, Index blocks) {
    if constexpr (Count > 2) {
      if (blocks < Count) return mix_blocks<Count / 2>(row, blocks);
    }
    const Index grouped = round_down(blocks, Count) * rotation_block;
    Integers largest{};
    Integers unused{};
    if (blocks % Count != 0) mix<Count>(row + (blocks - Count) * rotation_block, unused);
    for (Index k = 0; k < grouped; k += Index{Count} * rotation_block) mix<Count>(row + k, largest);
    for (Index k = grouped; k < blocks * rotation_block; k += lanes) {
      take_in(largest, load<Isa>(row + k));
    }
    return largest;
  }

  template <int Block = rotation_block>
  TREADLE_INLINE static void rotate_end(const float* source, Index count, float* target,
                                        Index padded, Integers& largest) {
    Index done = 0;
    if ((padded & Block) != 0) {
      rotate_block<Block>(source, count, target, largest);
      done = Block;
    }
    if constexpr (Block > least_rotation_block) {
      rotate_end<Block / 2>(source + done, count - done, target + done, padded, largest);
    }
  }
};

}  // namespace treadle::kernels
