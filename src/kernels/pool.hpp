// Max and average pooling, with a channel in each lane.
#pragma once

#include "kernels/access.hpp"
#include "kernels/pool_line.hpp"

namespace treadle::kernels {

template <class Isa>
class Pooling {
  using Vec = typename Isa::Vec;

 public:
  static void run(const PoolLine& line) {
    with_type(line.type, [&]<DataType Type>() {
      line.takes_maximum ? run_line<true, Type>(line) : run_line<false, Type>(line);
    });
  }

 private:
  template <bool Maximum, DataType Type>
  static void run_line(const PoolLine line) {
    constexpr int vectors = 4;  // Chains enough to cover the latency.
    for (Index x = 0; x < line.count; ++x) {
      Index channel = 0;
      for (; channel + vectors * Isa::lanes <= line.channels; channel += vectors * Isa::lanes) {
        run_tile<Maximum, Type, vectors>(line, x, channel, Isa::lanes);
      }
      for (; channel < line.channels; channel += Isa::lanes) {
        run_tile<Maximum, Type, 1>(line, x, channel, line.channels - channel);
      }
    }
  }

  template <bool Maximum>
  TREADLE_INLINE static Vec combine(Vec result, Vec value) {
    if constexpr (Maximum) {
      return value != value ? value : Isa::at_least(result, value);  // NOLINT
    } else {
      return result + value;
    }
  }

  /// `count` is as for `load`.
  template <bool Maximum, DataType Type, int Vectors>
  TREADLE_INLINE static void run_tile(const PoolLine& line, Index x, Index channel, Index count) {
    const PoolSpan columns = line.columns[x];
    const std::byte* corner = line.input + (line.slices.offset + line.rows.offset + columns.offset +
                                            channel * element_bytes(Type));
    Vec tile[Vectors];
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) tile[v] = Isa::splat(Maximum ? -__builtin_inff() : 0.0F);
    for (Index slice = 0; slice < line.slices.taps; ++slice) {
      for (Index row = 0; row < line.rows.taps; ++row) {
        const std::byte* tap = corner + slice * line.slice_bytes + row * line.row_bytes;
        for (Index column = 0; column < columns.taps; ++column, tap += line.column_bytes) {
          TREADLE_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            const Vec value = load<Isa, Type>(tap + v * Isa::lanes * element_bytes(Type), count);
            tile[v] = combine<Maximum>(tile[v], value);
          }
        }
      }
    }
    const Vec divisor = Isa::splat(line.slices.divisor * line.rows.divisor * columns.divisor);
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      float* pixel = line.pixels + x * line.pixel_stride + channel + v * Isa::lanes;
      if (line.continues) tile[v] = combine<Maximum>(tile[v], load<Isa>(pixel, count));
      store<Isa>(pixel, Maximum ? tile[v] : tile[v] / divisor, count);
    }
  }
};

}  // namespace treadle::kernels
