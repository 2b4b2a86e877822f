// Max and average pooling and their gradients, with a channel in each lane.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/index_convert.hpp"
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
      if (!line.takes_maximum) {
        run_line<Fold::average, Type>(line);
        return;
      }
      // To add the values up and look at the sum costs less than to test each for NaN.
      const Vec sums = line.indices ? run_line<Fold::indexed_maximum, Type>(line)
                                    : run_line<Fold::maximum, Type>(line);
      const float sum = Folds<Isa>::template fold_lanes<lanes / 2>(
          sums, [](Vec a, Vec b) TREADLE_LAMBDA { return a + b; });
      if (sum != sum) run_line<Fold::nans, Type>(line);  // NOLINT
    });
  }

  static void gradient(const PoolLine& line) {
    line.takes_maximum ? run_line<Fold::chosen_sum, DataType::f32>(line)
                       : run_line<Fold::sum, DataType::f32>(line);
  }

 private:
  /// Both maxima pass over NaN, and `nans` writes those over their results.
  enum class Fold : std::uint8_t { maximum, indexed_maximum, nans, average, sum, chosen_sum };

  /// The taps of the line's windows that have so many columns, row by row. Windows are short, so
  /// one loop over a list is far quicker to start than three nested ones.
  struct Taps {
    [[gnu::noinline]] void list(const PoolLine& line, Index column_taps) {
      columns = column_taps;
      Index number = 0;
      for (Index slice = 0; slice < line.slices.taps; ++slice) {
        for (Index row = 0; row < line.rows.taps; ++row) {
          PoolStep tap{slice * line.slice_step.bytes + row * line.row_step.bytes,
                       static_cast<std::uint32_t>(slice * line.slice_step.places +
                                                  row * line.row_step.places)};
          for (Index column = 0; column < column_taps; ++column, ++number) {
            offsets[number] = tap.bytes;
            places[number] = tap.places;
            tap = {tap.bytes + line.column_step.bytes, tap.places + line.column_step.places};
          }
        }
      }
      count = number;
    }

    Index columns = -1;
    Index count;
    Index offsets[PoolLine::most_taps];
    std::uint32_t places[PoolLine::most_taps];
  };

  /// The window of one pixel.
  struct Window {
    const Taps& taps;
    const std::byte* input;  ///< At the first tap.
    float* pixel;
    std::byte* indices;
    std::uint32_t place;
    float divisor;  ///< In a gradient, its inverse.
    bool continues;
    bool has_wide_indices;
  };

  /// For a maximum, it returns the sums of all that it read.
  template <Fold How, DataType Type>
  static Vec run_line(const PoolLine& given) {
    const PoolLine line = given;
    Vec sums{};
    // A gradient's windows alternate between two widths.
    Taps lists[2];
    const Index channels = line.channels;
    const Index corner = line.slices.offset + line.rows.offset;
    const std::uint32_t place = line.slices.place + line.rows.place;
    const float divisor = line.slices.divisor * line.rows.divisor;
    const float inverse = 1 / divisor;
    for (Index x = 0; x < line.count; ++x) {
      const PoolSpan& columns = line.columns[x];
      Taps& taps = lists[columns.taps & 1];
      if (taps.columns != columns.taps) [[unlikely]]
        taps.list(given, columns.taps);
      const Index first = corner + columns.offset;
      const Window window{taps,
                          line.input + first,
                          line.pixels + x * line.pixel_stride,
                          How == Fold::chosen_sum ? line.indices.data + first
                          : line.indices          ? line.indices.at(x, 0)
                                                  : nullptr,
                          place + columns.place,
                          How == Fold::sum ? inverse : divisor * columns.divisor,
                          line.continues,
                          line.indices.type == DataType::s64};
      Index channel = 0;
      if constexpr (How != Fold::indexed_maximum && How != Fold::nans && Isa::is_tuned) {
        for (; channel + 8 * lanes <= channels; channel += 8 * lanes)
          run_tile<How, Type, 8>(window, channel, lanes, sums);
      }
      if constexpr (How != Fold::nans) {
        for (; channel + 4 * lanes <= channels; channel += 4 * lanes)
          run_tile<How, Type, 4>(window, channel, lanes, sums);
        for (; channel + lanes <= channels; channel += lanes)
          run_tile<How, Type, 1>(window, channel, lanes, sums);
      }
      for (; channel < channels; channel += lanes)
        run_tile<How, Type, 1>(window, channel, channels - channel, sums);
    }
    return sums;
  }

  /// `count` is as for `load`.
  template <Fold How, DataType Type, int Vectors>
  TREADLE_INLINE static void run_tile(const Window& window, Index channel, Index count, Vec& sums) {
    if constexpr (How == Fold::nans) {
      spread_nans<Type>(window, channel, count);
    } else if constexpr (How == Fold::indexed_maximum) {
      find_maxima<Type, Vectors>(window, channel, count, sums);
    } else {
      fold<How, Type, Vectors>(window, channel, count, sums);
    }
  }

  template <Fold How>
  TREADLE_INLINE static Vec combine(Vec result, Vec value) {
    return How == Fold::maximum ? Isa::at_least(result, value) : result + value;
  }

  template <Fold How, DataType Type, int Vectors>
  TREADLE_INLINE static void fold(const Window& window, Index channel, Index count, Vec& sums) {
    float* pixel = window.pixel + channel;
    Vec tile[Vectors];
    TREADLE_UNROLL
    for (Vec& result : tile) result = Isa::splat(How == Fold::maximum ? -__builtin_inff() : 0.0F);
    for (Index tap = 0; tap < window.taps.count; ++tap) {
      const Index offset = window.taps.offsets[tap] + channel * element_bytes(Type);
      Vec sum{};
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Index at = v * lanes * element_bytes(Type);
        Vec value = load<Isa, Type>(window.input + offset + at, count);
        if constexpr (How == Fold::chosen_sum) {
          value = bits_as<Words>(load<Isa>(window.indices + offset + at, count)) == window.place
                      ? value
                      : Vec{};
        }
        if constexpr (How == Fold::maximum) {
          value = Isa::in_register(value);
          sum = v == 0 ? value : sum + value;
        }
        tile[v] = combine<How>(tile[v], value);
      }
      if constexpr (How == Fold::maximum) sums += sum;
    }
    if constexpr (How == Fold::sum) {
      TREADLE_UNROLL
      for (Vec& result : tile) result *= window.divisor;
    }
    if (window.continues) [[unlikely]] {
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        tile[v] = combine<How>(load<Isa>(pixel + v * lanes, count), tile[v]);
    }
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store<Isa>(pixel + v * lanes, How == Fold::average ? tile[v] / window.divisor : tile[v],
                 count);
    }
  }

  template <DataType Type, int Vectors>
  TREADLE_INLINE static void find_maxima(const Window& window, Index channel, Index count,
                                         Vec& sums) {
    float* pixel = window.pixel + channel;
    std::byte* indices = window.indices + channel * (window.has_wide_indices ? 8 : 4);
    constexpr std::uint32_t nowhere = ~0U;
    Vec maxima[Vectors];
    Words places[Vectors];
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      maxima[v] = Isa::splat(-__builtin_inff());
      places[v] = Words{} + (window.taps.count == 0 ? nowhere : window.place);
      if (!window.continues) [[likely]]
        continue;
      maxima[v] = load<Isa>(pixel + v * lanes, count);
      const auto earlier = bits_as<Words>(load<Isa>(indices + v * lanes * 4, count));
      places[v] = earlier == nowhere ? places[v] : earlier;
    }
    for (Index tap = 0; tap < window.taps.count; ++tap) {
      const std::byte* input =
          window.input + window.taps.offsets[tap] + channel * element_bytes(Type);
      const Words place = (Words{} + window.place) + window.taps.places[tap];
      Vec sum{};
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec value =
            Isa::in_register(load<Isa, Type>(input + v * lanes * element_bytes(Type), count));
        places[v] = value > maxima[v] ? place : places[v];
        maxima[v] = Isa::at_least(maxima[v], value);
        sum = v == 0 ? value : sum + value;
      }
      sums += sum;
    }
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store<Isa>(pixel + v * lanes, maxima[v], count);
      if (window.has_wide_indices) {
        store_wide_indices<Isa>(indices + v * lanes * 8, bits_as<Vec>(places[v]), count);
      } else {
        store<Isa>(indices + v * lanes * 4, bits_as<Vec>(places[v]), count);
      }
    }
  }

  template <DataType Type>
  [[gnu::noinline]] static void spread_nans(const Window window, Index channel, Index count) {
    for (Index tap = 0; tap < window.taps.count; ++tap) {
      const Vec values = load<Isa, Type>(
          window.input + window.taps.offsets[tap] + channel * element_bytes(Type), count);
      const auto place = static_cast<std::int32_t>(window.place + window.taps.places[tap]);
      for (Index lane = 0; lane < smaller(count, lanes); ++lane) {
        if (!__builtin_isnan(values[lane])) continue;
        window.pixel[channel + lane] = values[lane];
        if (window.indices == nullptr) continue;
        window.has_wide_indices ? store_bytes(window.indices + (channel + lane) * 8, Index{place})
                                : store_bytes(window.indices + (channel + lane) * 4, place);
      }
    }
  }
};

}  // namespace treadle::kernels
