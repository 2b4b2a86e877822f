// Exact integer products on x86 without VNNI.
//
// VPMADDUBSW multiplies u8 by s8 fastest, but saturates the sum of each pair of depths to s16. It
// cannot if the two weights sum to at most 128 in size. Treadle's own weights are even wherever
// they sum to more, so they are stored halved there, and the VPMADDWD that widens the pairs doubles
// them again. A host's weights may be anything, so they are widened to s16 first.
#include TREADLE_ISA_HEADER

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::TREADLE_ISA {
namespace {

using Vec = Isa::Vec;

struct WideningMethod : IntegerMethod<WideningMethod, Isa, DataType::s16, 2> {
  TREADLE_INLINE static Vec load_b(const void* address) { return Isa::load_widened_bytes(address); }
  TREADLE_INLINE static Vec add(Vec b_pairs, Vec a_pair, Vec sum) {
    return Isa::add_short_pairs(a_pair, b_pairs, sum);
  }
};

constexpr int quads = safe_pair_group / 4;

template <class Method, int Rows, int Vectors>
struct HalvingTile {
  Vec sums[Rows][Vectors];

  TREADLE_INLINE Vec sum(int row, int vector) const { return sums[row][vector]; }

  template <class A, class B>
  TREADLE_INLINE void step(const A& a_of_row, const B& b_of_vector) {
    // A tile of several panels has no registers to spare, and passes over its vectors one by one.
    constexpr int together = Vectors > Isa::panel_vectors ? 1 : Vectors;
    const std::byte* rows[Rows];
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = a_of_row(r);
    TREADLE_UNROLL
    for (int first = 0; first < Vectors; first += together) {
      // Or g++ would keep all the words of A, on the stack.
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        if (first > 0) hide_from_optimizer(rows[r]);
      }
      Vec multipliers[together];
      TREADLE_UNROLL
      for (int v = 0; v < together; ++v) {
        multipliers[v] = Isa::load_multipliers(b_of_vector(first + v) + quads * sizeof(Vec));
      }
      TREADLE_UNROLL
      for (int quad = 0; quad < quads; ++quad) {
        Vec b[together];
        TREADLE_UNROLL
        for (int v = 0; v < together; ++v) {
          b[v] = Method::load_b(b_of_vector(first + v) + quad * sizeof(Vec));
        }
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vec a = Method::load_a(rows[r] + 4 * quad);
          TREADLE_UNROLL
          for (int v = 0; v < together; ++v) {
            sums[r][first + v] = Isa::add_byte_pairs(a, b[v], multipliers[v], sums[r][first + v]);
          }
        }
      }
    }
  }
};

/// A group of each vector of columns is four vectors of four depths, and then a bit for each s16 of
/// a vector: whether that pair is halved in all four.
struct HalvingMethod : IntegerMethod<HalvingMethod, Isa, DataType::u8, safe_pair_group> {
  template <int Rows, int Vectors>
  using Tile = HalvingTile<HalvingMethod, Rows, Vectors>;

  static constexpr int tile_rows = 5;  // The multipliers take the registers of the sixth.
  static consteval int tile_vectors(int rows) { return Isa::tile_vectors(rows); }
  static constexpr PanelLayout b{DataType::s8, IntegerMethod::b.width, safe_pair_group, 2};

  TREADLE_INLINE static void store_group(std::byte* target, const Vec* lines) {
    using Shorts = VectorOf<std::int16_t, 2 * Isa::lanes>::type;
    const auto first_of = [](Vec pairs) TREADLE_LAMBDA { return bits_as<Shorts>(pairs) << 8 >> 8; };
    const auto second_of = [](Vec pairs) TREADLE_LAMBDA { return bits_as<Shorts>(pairs) >> 8; };
    Shorts halved{};
    for (int quad = 0; quad < quads; ++quad) {
      const Shorts sum = first_of(lines[quad]) + second_of(lines[quad]);
      halved |= (sum > safe_pair_sum) | (sum < -safe_pair_sum);
    }
    for (int quad = 0; quad < quads; ++quad, target += sizeof(Vec)) {
      const Shorts halves = (first_of(lines[quad]) >> 1 & 0xff) | second_of(lines[quad]) >> 1 << 8;
      store_bytes(target, halved != 0 ? halves : bits_as<Shorts>(lines[quad]));
    }
    std::uint32_t bits = 0;
    for (int i = 0; i < 2 * Isa::lanes; ++i) bits |= (halved[i] & 1U) << i;
    __builtin_memcpy(target, &bits, 2 * Isa::lanes / 8);
  }
};

}  // namespace

void add_vpmaddwd(KernelTable& table) {
  // AVX-512 has two vector pipes, where AVX2 has a third for the additions.
  constexpr float pipes = Isa::lanes == 8 ? 3 : 2;
  const auto pack_a = table.integers.convert;
  table.contractions.add(describe_integer_tiles<WideningMethod>("maddwd", 0.48F * pipes, pack_a));
  table.contractions.add(describe_integer_tiles<HalvingMethod>("maddubsw", 0.6F * pipes, pack_a));
}

}  // namespace treadle::kernels::TREADLE_ISA
