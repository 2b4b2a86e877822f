// Max and average pooling and their gradients, with a channel in each lane.
#pragma once

#include "kernels/access.hpp"
#include "kernels/pool_line.hpp"

namespace treadle::kernels {

template <class Isa>
class Pooling {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void forward(const PoolLine& line) {
    with_type(line.type, [&]<DataType Type>() {
      if (!line.takes_maximum) return run_line<Fold::average, Type>(line);
      if (line.indices == nullptr) return run_line<Fold::maximum, Type>(line);
      run_line<Fold::indexed_maximum, Type>(line);
    });
  }

  static void gradient(const PoolLine& line) {
    if (line.takes_maximum) return run_line<Fold::chosen_sum, DataType::f32>(line);
    run_line<Fold::sum, DataType::f32>(line);
  }

 private:
  enum class Fold : std::uint8_t { maximum, indexed_maximum, average, sum, chosen_sum };

  template <Fold How, DataType Type>
  static void run_line(const PoolLine line) {
    // Four chains cover the latency. A gradient's windows are short, so more share their set-up.
    constexpr int vectors = How >= Fold::sum ? 8 : 4;
    for (Index x = 0; x < line.count; ++x) {
      Index channel = 0;
      for (; channel + vectors * lanes <= line.channels; channel += vectors * lanes) {
        run_tile<How, Type, vectors>(line, x, channel, lanes);
      }
      if constexpr (vectors > 4) {
        if (channel + 4 * lanes <= line.channels) {
          run_tile<How, Type, 4>(line, x, channel, lanes);
          channel += 4 * lanes;
        }
      }
      for (; channel < line.channels; channel += lanes) {
        run_tile<How, Type, 1>(line, x, channel, line.channels - channel);
      }
    }
  }

  /// Calls `body(offset, place)` on each tap of a window, row by row.
  template <class Body>
  TREADLE_INLINE static void for_each_tap(const PoolLine& line, const PoolSpan& columns,
                                          Index corner, std::uint32_t first, const Body& body) {
    for (Index slice = 0; slice < line.slices.taps; ++slice) {
      for (Index row = 0; row < line.rows.taps; ++row) {
        Index offset = corner + slice * line.slice_step.bytes + row * line.row_step.bytes;
        auto place = static_cast<std::uint32_t>(first + slice * line.slice_step.places +
                                                row * line.row_step.places);
        for (Index column = 0; column < columns.taps; ++column) {
          body(offset, place);
          offset += line.column_step.bytes;
          place += line.column_step.places;
        }
      }
    }
  }

  /// `count` is as for `load`.
  template <Fold How, DataType Type, int Vectors>
  TREADLE_INLINE static void run_tile(const PoolLine& line, Index x, Index channel, Index count) {
    const PoolSpan columns = line.columns[x];
    const Index corner =
        line.slices.offset + line.rows.offset + columns.offset + channel * element_bytes(Type);
    const std::uint32_t first = line.slices.place + line.rows.place + columns.place;
    float* pixel = line.pixels + x * line.pixel_stride + channel;
    if constexpr (How == Fold::indexed_maximum) {
      std::byte* indices = line.indices + (x * line.index_stride + channel) * 4;
      find_maxima<Type, Vectors>(line, columns, corner, first, pixel, indices, count);
    } else {
      fold<How, Type, Vectors>(line, columns, corner, first, pixel, count);
    }
  }

  template <Fold How>
  TREADLE_INLINE static Vec combine(Vec result, Vec value) {
    if constexpr (How == Fold::maximum) {
      return value != value ? value : Isa::at_least(result, value);  // NOLINT
    } else {
      return result + value;
    }
  }

  template <Fold How, DataType Type, int Vectors>
  TREADLE_INLINE static void fold(const PoolLine& line, const PoolSpan& columns, Index corner,
                                  std::uint32_t own_place, float* pixel, Index count) {
    Vec tile[Vectors];
    TREADLE_UNROLL
    for (Vec& result : tile) result = Isa::splat(How == Fold::maximum ? -__builtin_inff() : 0.0F);
    for_each_tap(
        line, columns, corner, 0, [&](Index offset, std::uint32_t /*place*/) TREADLE_LAMBDA {
          TREADLE_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            const Index at = offset + v * lanes * element_bytes(Type);
            Vec value = load<Isa, Type>(line.input + at, count);
            if constexpr (How == Fold::chosen_sum) {
              value =
                  bits_as<Words>(load<Isa>(line.indices + at, count)) == own_place ? value : Vec{};
            }
            tile[v] = combine<How>(tile[v], value);
          }
        });
    if (line.continues) [[unlikely]] {
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        tile[v] = combine<How>(load<Isa>(pixel + v * lanes, count), tile[v]);
    }
    const Vec divisor = Isa::splat(line.slices.divisor * line.rows.divisor * columns.divisor);
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store<Isa>(pixel + v * lanes, How == Fold::average ? tile[v] / divisor : tile[v], count);
    }
  }

  template <DataType Type, int Vectors>
  TREADLE_INLINE static void find_maxima(const PoolLine& line, const PoolSpan& columns,
                                         Index corner, std::uint32_t first, float* pixel,
                                         std::byte* indices, Index count) {
    constexpr std::uint32_t nowhere = ~0U;
    const bool is_empty = line.slices.taps == 0 || line.rows.taps == 0 || columns.taps == 0;
    Vec maxima[Vectors];
    Words places[Vectors];
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      maxima[v] = Isa::splat(-__builtin_inff());
      places[v] = Words{} + (is_empty ? nowhere : first);
      if (!line.continues) [[likely]]
        continue;
      maxima[v] = load<Isa>(pixel + v * lanes, count);
      const auto earlier = bits_as<Words>(load<Isa>(indices + v * lanes * 4, count));
      places[v] = earlier == nowhere ? places[v] : earlier;
    }
    for_each_tap(
        line, columns, corner, first, [&](Index offset, std::uint32_t place) TREADLE_LAMBDA {
          TREADLE_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            const Vec value =
                load<Isa, Type>(line.input + offset + v * lanes * element_bytes(Type), count);
            const auto wins = (value > maxima[v]) | (value != value);  // NOLINT
            maxima[v] = wins ? value : maxima[v];
            places[v] = wins ? Words{} + place : places[v];
          }
        });
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store<Isa>(pixel + v * lanes, maxima[v], count);
      store<Isa>(indices + v * lanes * 4, bits_as<Vec>(places[v]), count);
    }
  }
};

}  // namespace treadle::kernels
