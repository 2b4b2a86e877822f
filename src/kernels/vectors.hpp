// What every ISA shares: vector types with the compiler's operators, and default operations that an
// ISA hides where it has a better instruction.
//
// Each ISA's header derives its type in an unnamed namespace. Every kernel is a template over that
// type, so it has internal linkage, and the linker cannot hand one ISA's copy to another.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/matrix.hpp"

// g++ keeps an array of vectors in registers only if every loop over it is fully unrolled.
#define TREADLE_UNROLL _Pragma("GCC unroll 32")
#define TREADLE_LAMBDA __attribute__((always_inline))

namespace treadle::kernels {

template <class Element, int Lanes>
struct VectorOf {
  typedef Element type __attribute__((vector_size(Lanes * sizeof(Element))));  // NOLINT
};

template <class To, class From>
TREADLE_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Value>
TREADLE_INLINE Value load_bytes(const void* address) {
  Value value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

template <class Value>
TREADLE_INLINE void store_bytes(void* address, Value value) {
  __builtin_memcpy(address, &value, sizeof value);
}

/// Copies fewer than 2 * Piece bytes, a multiple of Unit, in moves of constant size.
template <int Piece, int Unit = 2>
TREADLE_INLINE void copy_short(void* to, const void* from, Index bytes) {
  Index done = 0;
  if ((bytes & Piece) != 0) {
    __builtin_memcpy(to, from, Piece);
    done = Piece;
  }
  if constexpr (Piece > Unit) {
    copy_short<Piece / 2, Unit>(as_bytes(to) + done, as_bytes(from) + done, bytes);
  }
}

/// Lane i of the result is lane `Pick::lane(i)` of `a` and `b` laid end to end.
template <class Pick, class Vec, int... Lane>
TREADLE_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, std::integral_constant<int, Pick::lane(Lane)>::value...);
}

template <int Distance>
struct Swap {
  static consteval int lane(int i) { return i ^ Distance; }
};

struct EvenLanes {
  static consteval int lane(int i) { return 2 * i; }
};

struct OddLanes {
  static consteval int lane(int i) { return 2 * i + 1; }
};

/// The lower half of each lane of `a`, and then of `b`.
template <class Narrow, class Wide>
TREADLE_INLINE Narrow even_lanes(Wide a, Wide b) {
  return shuffle<EvenLanes>(bits_as<Narrow>(a), bits_as<Narrow>(b),
                            std::make_integer_sequence<int, 2 * sizeof a / sizeof a[0]>{});
}

template <class Isa, int Lanes>
struct GenericIsa {
  static constexpr int lanes = Lanes;
  /// Whether it has the loops for special shapes, which add speed and change no result.
  static constexpr bool is_tuned = true;
  /// The independent sums that keep its FMA pipes busy: their number times their latency.
  static constexpr int fma_chains = 8;
  using Vec = typename VectorOf<float, Lanes>::type;
  using Words = typename VectorOf<std::uint32_t, Lanes>::type;
  using Integers = typename VectorOf<std::int32_t, Lanes>::type;
  using Halves = typename VectorOf<std::uint16_t, Lanes>::type;
  using Shorts = typename VectorOf<std::int16_t, 2 * Lanes>::type;
  using Bytes = typename VectorOf<std::uint8_t, 4 * Lanes>::type;

  TREADLE_INLINE static Vec splat(float value) { return value - Vec{}; }

  /// Both return `x` if it is NaN.
  TREADLE_INLINE static Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }
  TREADLE_INLINE static Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }

  /// sum + b * a, where `a` was read by `load_factor`.
  TREADLE_INLINE static Vec load_factor(const void* a) { return Isa::splat(load_bytes<float>(a)); }
  TREADLE_INLINE static Vec fma_factor(Vec b, Vec a, Vec sum) { return Isa::fma(b, a, sum); }
  /// The same on a factor that serves just this once.
  TREADLE_INLINE static Vec fma_factor_at(Vec b, const void* a, Vec sum) {
    return Isa::fma_factor(b, Isa::load_factor(a), sum);
  }

  /// The first `count` elements, fewer than `lanes`. The other lanes read as zero.
  template <class Vector>
  TREADLE_INLINE static Vector load_first(const void* address, Index count) {
    Vector vector{};
    copy_short<sizeof vector / 2>(&vector, address, count * Index{sizeof vector / Lanes});
    return vector;
  }
  template <class Vector>
  TREADLE_INLINE static void store_first(void* address, Vector vector, Index count) {
    copy_short<sizeof vector / 2>(address, &vector, count * Index{sizeof vector / Lanes});
  }

  /// Keeps the compiler from loading `x` again for each instruction that uses it.
  TREADLE_INLINE static Vec in_register(Vec x) { return x; }

  /// Lane i of the result is lane `places[i] % lanes` of `x`.
  TREADLE_INLINE static Vec permute(Vec x, Words places) {
    Vec result{};
    for (int i = 0; i < Lanes; ++i) result[i] = x[places[i] % Lanes];
    return result;
  }

  /// Each half becomes the upper one of a lane.
  TREADLE_INLINE static Vec as_upper_halves(Halves halves) {
    return bits_as<Vec>(__builtin_convertvector(halves, Words) << 16);
  }
  /// Of words whose upper halves are zero.
  TREADLE_INLINE static Halves lower_halves(Words words) {
    return __builtin_convertvector(words, Halves);
  }

  /// Tiles keep integer sums in the same type as any other.
  TREADLE_INLINE static Vec add_words(Vec a, Vec b) {
    return bits_as<Vec>(bits_as<Words>(a) + bits_as<Words>(b));
  }

  /// The products of neighbouring bytes, added in pairs, which must fit s16. `a` holds bytes of the
  /// `byte_type`, and `b` s8.
  static constexpr DataType byte_type = DataType::s8;
  TREADLE_INLINE static Shorts multiply_byte_pairs(Vec a, Vec b) {
    const auto x = bits_as<Shorts>(a);
    const auto y = bits_as<Shorts>(b);
    return (x << 8 >> 8) * (y << 8 >> 8) + (x >> 8) * (y >> 8);
  }
  /// Adds the products of each lane's two s16.
  TREADLE_INLINE static Vec add_short_pairs(Vec a, Vec b, Vec sum) {
    const auto x = bits_as<Integers>(a);
    const auto y = bits_as<Integers>(b);
    return add_words(sum, bits_as<Vec>((x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16)));
  }
  /// An s8 for each lane, in both of its s16.
  TREADLE_INLINE static Vec load_short_pairs(const void* address) {
    const auto bytes = load_bytes<typename VectorOf<std::int8_t, Lanes>::type>(address);
    const auto words = __builtin_convertvector(__builtin_convertvector(bytes, Halves), Words);
    return bits_as<Vec>(words | words << 16);
  }

  /// Of values under 2^22. The last place of the sum is 1, so the addition rounds.
  TREADLE_INLINE static Integers round_to_integers(Vec x) {
    constexpr float shift = 0x1.8p23F;
    return bits_as<Integers>(bits_as<Words>(x + shift) - bits_as<std::uint32_t>(shift));
  }
  /// Of four vectors, whose values s8 holds.
  TREADLE_INLINE static Bytes narrow_to_bytes(Integers a, Integers b, Integers c, Integers d) {
    return even_lanes<Bytes>(even_lanes<Shorts>(a, b), even_lanes<Shorts>(c, d));
  }
};

/// Alternates blocks of `Block` lanes from the lower or upper halves of each `Span` lanes.
template <int Lanes, int Span, int Block, int Half>
struct Zip {
  static consteval int lane(int i) {
    const int block = i % Span / Block;
    return block % 2 * Lanes + i / Span * Span + Half * Span / 2 + block / 2 * Block + i % Block;
  }
};

template <class Isa, int Span, int Block, int Half>
TREADLE_INLINE typename Isa::Vec zip(typename Isa::Vec a, typename Isa::Vec b) {
  return shuffle<Zip<Isa::lanes, Span, Block, Half>>(a, b,
                                                     std::make_integer_sequence<int, Isa::lanes>{});
}

/// Zips each row with the one `Distance` after it.
template <class Isa, int Span, int Block, int Distance>
TREADLE_INLINE void zip_rows(typename Isa::Vec (&rows)[Isa::lanes]) {
  TREADLE_UNROLL
  for (int i = 0; i < Isa::lanes; ++i) {
    if ((i & Distance) != 0) continue;
    const auto lower = zip<Isa, Span, Block, 0>(rows[i], rows[i | Distance]);
    rows[i | Distance] = zip<Isa, Span, Block, 1>(rows[i], rows[i | Distance]);
    rows[i] = lower;
  }
}

/// The first two steps stay inside 128 bits and the others move 128 bits whole, which is what x86
/// shuffles do in one instruction.
template <class Isa>
TREADLE_INLINE void transpose(typename Isa::Vec (&rows)[Isa::lanes]) {
  zip_rows<Isa, 4, 1, 2>(rows);
  zip_rows<Isa, 4, 1, 1>(rows);
  if constexpr (Isa::lanes >= 8) zip_rows<Isa, 8, 4, 4>(rows);
  if constexpr (Isa::lanes >= 16) zip_rows<Isa, 16, 8, 8>(rows);
}

}  // namespace treadle::kernels
