// Products on a file's weights of 4 bits, whose blocks have scales and zero points of their own.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/nibbles.hpp"

namespace treadle::kernels {

/// One block of one vector of columns.
template <class Isa>
struct ScaledBlock {
  using Vec = typename Isa::Vec;
  using Integers = typename Isa::Integers;
  static constexpr PanelLayout layout{DataType::u8, Isa::lanes, scale_block, 40,
                                      Coding::block_scaled};
  static constexpr int quads = scale_block / 4;
  static constexpr Index scales_offset = quads / 2 * sizeof(Vec);

  TREADLE_INLINE explicit ScaledBlock(const std::byte* first)
      : nibbles(first),
        scales(load_bytes<Vec>(first + scales_offset)),
        zero_points(Isa::load_short_pairs(first + scales_offset + sizeof(Vec))) {}

  /// Calls `body(k, weights)` for the depths of one quad, with the exact values.
  template <class Body>
  TREADLE_INLINE void for_each_depth(Index quad, const Body& body) const {
    const auto pairs = bits_as<Integers>(zero_points);
    const auto steps = bits_as<Integers>(
        load_quad<Isa>(nibbles, quad, bits_as<typename Isa::Bytes>(pairs | pairs << 8)));
    TREADLE_UNROLL
    for (int i = 0; i < 4; ++i) {
      body(4 * quad + i, __builtin_convertvector(steps << (24 - 8 * i) >> 24, Vec) * scales);
    }
  }

  const std::byte* nibbles;
  Vec scales;
  Vec zero_points;  ///< In both s16 of each lane.
};

/// f32 multiply-adds, whose sums are those of the weights' f32 copy, to the bit.
template <class TheIsa>
struct ExactBlockMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;
  using Block = ScaledBlock<Isa>;

  template <int Rows, int Vectors>
  struct Tile {
    Vec sums[Vectors][Rows];

    TREADLE_INLINE Vec sum(int row, int vector) const { return sums[vector][row]; }

    /// The vectors take turns often, since each sum is one chain.
    template <class A, class B>
    TREADLE_INLINE void step(const A& a_of_row, const B& b_of_vector) {
      [&]<int... V>(std::integer_sequence<int, V...>) TREADLE_LAMBDA {
        const Block blocks[] = {Block(b_of_vector(V))...};
#pragma GCC unroll 1
        for (Index pair = 0; pair < Block::quads / 2; ++pair) {
          TREADLE_UNROLL
          for (int i = 0; i < 2 * Vectors; ++i) {
            Block block = blocks[i % Vectors];
            block.nibbles += pair * sizeof(Vec);
            block.for_each_depth(i / Vectors, [&](Index k, Vec weights) TREADLE_LAMBDA {
              TREADLE_UNROLL
              for (int r = 0; r < Rows; ++r) {
                Vec& sum = sums[i % Vectors][r];
                sum =
                    Isa::fma_factor_at(weights, a_of_row(r) + (8 * pair + k) * sizeof(float), sum);
              }
            });
          }
        }
      }(std::make_integer_sequence<int, Vectors>{});
    }
  };

  /// Many rows widen their weights just once instead.
  static constexpr int tile_rows = Isa::is_tuned ? 4 : 1;
  static consteval int tile_vectors(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }
  static constexpr bool has_tall_tiles = false;

  static constexpr PanelLayout a{DataType::f32, 1, scale_block};
  static constexpr PanelLayout b = Block::layout;

  static void widen(const Widening& given) {
    const Widening work = given;
    for (Index column = 0; column < work.columns; column += Isa::lanes) {
      const std::byte* source = work.source.data + column / Isa::lanes * work.source.panel_bytes;
      std::byte* target = work.target.data + column / work.layout.width * work.target.panel_bytes +
                          work.layout.group_bytes(column % work.layout.width);
      for (Index first = 0; first < work.depth; first += scale_block) {
        const Block block(source + first / scale_block * work.source.group_bytes);
        const Index count = work.depth - first;
        TREADLE_UNROLL
        for (Index quad = 0; quad < Block::quads; ++quad) {
          block.for_each_depth(quad, [&](Index k, Vec weights) TREADLE_LAMBDA {
            if (k < count) store_bytes(target, weights);
            target += work.target.group_bytes;
          });
        }
      }
    }
  }
};

/// A block of a row, rounded by a scale of its own.
struct RoundedBlock {
  std::int8_t values[scale_block];
  float scale;                  ///< NaN if a value is not finite.
  std::int16_t negated_sum[2];  ///< Of the values, and a zero.
};

/// Exact integer sums within each block, which are then scaled and added in f32. `Dots` supplies
/// the arithmetic, as `PairDots` does.
template <class Dots>
struct RoundedBlockMethod : NibbleMethod<RoundedBlockMethod<Dots>, typename Dots::Isa> {
  using Isa = typename Dots::Isa;
  using Vec = typename Isa::Vec;
  using Integers = typename Isa::Integers;
  using Block = ScaledBlock<Isa>;

  static constexpr int tile_rows = Isa::is_tuned ? 4 : 1;

  static constexpr PanelLayout a{DataType::s8, 1, scale_block,
                                 8 * (sizeof(RoundedBlock) - scale_block)};
  static constexpr PanelLayout b = Block::layout;

  template <int Rows>
  TREADLE_INLINE static void add_group(const std::byte* const* rows, const std::byte* group,
                                       Vec (&sums)[Rows]) {
    Vec nibbles[Block::quads];
    TREADLE_UNROLL
    for (int i = 0; i < Block::quads; ++i) nibbles[i] = load_quad<Isa>(group, i);
    const Block block(group);
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec products =
          Isa::add_short_pairs(broadcast_word<Isa>(rows[r] + offsetof(RoundedBlock, negated_sum)),
                               block.zero_points, Dots::of_block(rows[r], nibbles));
      const Vec scaled = __builtin_convertvector(bits_as<Integers>(products), Vec) * block.scales;
      sums[r] = Isa::fma_factor_at(scaled, rows[r] + offsetof(RoundedBlock, scale), sums[r]);
    }
  }

  static void round_rows(const Conversion& work) {
    for (Index row = 0; row < work.rows; ++row) {
      const Row<Isa> source(work.source, row);
      std::byte* target = work.target.at(row, 0);
      for (Index k = 0; k < work.columns; k += scale_block, target += sizeof(RoundedBlock)) {
        Vec values[vectors] = {};
        TREADLE_UNROLL
        for (Index i = 0; i < vectors; ++i) {
          const Index first = k + i * Isa::lanes;
          if (first < work.columns) values[i] = source.load(first, work.columns - first);
        }
        round_block(values, target);
      }
    }
  }

 private:
  static constexpr int vectors = scale_block / Isa::lanes;

  TREADLE_INLINE static void round_block(const Vec (&values)[vectors], std::byte* target) {
    // As bits, magnitudes order NaN last.
    const auto larger_bits = [](Vec x, Vec y) TREADLE_LAMBDA {
      return bits_as<Integers>(x) > bits_as<Integers>(y) ? x : y;
    };
    Vec sizes{};
    for (const Vec x : values)
      sizes = larger_bits(sizes, bits_as<Vec>(bits_as<Integers>(x) & 0x7fffffff));
    float largest = Folds<Isa>::template fold_lanes<Isa::lanes / 2>(sizes, larger_bits);
    const bool is_finite = __builtin_isfinite(largest) != 0;
    constexpr float least = 0x1p-119F;      // Its step and the inverse are still normal numbers.
    constexpr float margin = 1 - 0x1p-20F;  // No rounding mode may pass the last step.
    if (largest < least) largest = least;

    Integers steps[larger(vectors, 4)] = {};
    Integers sums{};
    TREADLE_UNROLL
    for (int i = 0; i < vectors; ++i) {
      if (is_finite) steps[i] = Isa::round_to_integers(values[i] * (127 * margin / largest));
      sums += steps[i];
    }
    TREADLE_UNROLL
    for (Index i = 0; i < vectors; i += 4) {
      const auto bytes = Isa::narrow_to_bytes(steps[i], steps[i + 1], steps[i + 2], steps[i + 3]);
      __builtin_memcpy(target + i * Isa::lanes, &bytes, smaller(sizeof bytes, scale_block));
    }
    const float sum = Folds<Isa>::template fold_lanes<Isa::lanes / 2>(
        __builtin_convertvector(sums, Vec), [](Vec x, Vec y) TREADLE_LAMBDA { return x + y; });
    store_bytes(target + offsetof(RoundedBlock, scale),
                is_finite ? largest / 127 : __builtin_nanf(""));
    store_bytes(target + offsetof(RoundedBlock, negated_sum),
                static_cast<std::uint32_t>(-static_cast<std::int32_t>(sum)) & 0xffffU);
  }
};

template <class Dots>
TREADLE_INLINE ContractionKernel describe_rounded_blocks(const char* name, float speed) {
  using Method = RoundedBlockMethod<Dots>;
  return describe_nibbles<Method>(name, speed, Method::round_rows);
}

}  // namespace treadle::kernels
