// Dropout's masks as f32 factors: those that come as booleans, and those drawn from a seed.
#pragma once

#include "kernels/access.hpp"
#include "kernels/dropout_factors.hpp"

namespace treadle::kernels {

/// MurmurHash3's finaliser.
template <class Words>
TREADLE_INLINE Words scramble(Words x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

template <class Isa>
class Masks {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void widen(const Conversion& given) {
    const Conversion work = given;
    const Index stride = work.source.column_stride;
    for (Index row = 0; row < work.rows; ++row) {
      const std::byte* from = work.source.at(row, 0);
      float* to = work.target.floats() + row * work.target.row_stride;
      Index column = 0;
      for (; stride == 1 && column + lanes <= work.columns; column += lanes) {
        store<Isa>(to + column, bits_as<Words>(Isa::load_short_pairs(from + column)) == 0
                                    ? Vec{}
                                    : Isa::splat(1));
      }
      for (; column < work.columns; ++column) {
        to[column] = static_cast<float>(static_cast<int>(from[column * stride] != std::byte{0}));
      }
    }
  }

  static void draw(const DropoutFactors& given) {
    const DropoutFactors work = given;
    Numbers lane_steps{};
    for (int lane = 0; lane < lanes; ++lane) {
      const auto step = static_cast<std::uint64_t>(lane * work.column_step);
      lane_steps.low[lane] = static_cast<std::uint32_t>(step);
      lane_steps.high[lane] = static_cast<std::uint32_t>(step >> 32);
    }
    for (Index row = 0; row < work.rows; ++row) {
      Numbers numbers = lane_steps.plus(work.key + (work.first + row * work.row_step));
      float* factors = work.factors + row * work.columns;
      for_each_vector<Isa>(work.columns, [&](Index column, Index count) TREADLE_LAMBDA {
        const Words hash = scramble(scramble(numbers.low) ^ numbers.high);
        store<Isa>(factors + column, hash < work.threshold ? Vec{} : Isa::splat(work.scale), count);
        numbers = numbers.plus(lanes * work.column_step);
      });
    }
  }

 private:
  /// A 64-bit number in each lane.
  struct Numbers {
    Words low;
    Words high;

    TREADLE_INLINE Numbers plus(std::uint64_t step) const {
      const Words sum = low + static_cast<std::uint32_t>(step);
      // A comparison that holds is -1.
      return {sum, high + static_cast<std::uint32_t>(step >> 32) - bits_as<Words>(sum < low)};
    }
  };
};

}  // namespace treadle::kernels
