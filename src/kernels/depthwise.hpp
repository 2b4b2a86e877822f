// Depthwise convolution, its weight gradient, and the copy that makes narrow groups depthwise.
#pragma once

#include "kernels/access.hpp"
#include "kernels/conv_steps.hpp"

namespace treadle::kernels {

/// A tile is a few pixels of one vector of channels. It takes three taps at a time, so that each
/// input that it loads serves up to three multiply-adds.
template <class Isa, bool Gradient>
class Depthwise {
  using Vec = typename Isa::Vec;
  static constexpr int any_stride = 0;

 public:
  static void run(const DepthwiseLine& line) {
    if (line.dilation == 1 && line.stride == 1) return run_line<1>(line);
    if (line.dilation == 1 && line.stride == 2) return run_line<2>(line);
    run_line<any_stride>(line);
  }

 private:
  /// Seven chains cover most of the latency, and leave AVX2 room for the taps.
  template <int Stride, int Pixels = 7>
  static void run_line(const DepthwiseLine& line, Index x = 0) {
    for (; x + Pixels <= line.count; x += Pixels) run_tiles<Stride, Pixels>(line, x);
    if constexpr (Pixels > 1) {
      if (x < line.count) run_line<Stride, (Pixels + 1) / 2>(line, x);
    }
  }

  template <int Stride, int Pixels>
  [[gnu::noinline]] static void run_tiles(const DepthwiseLine& line, Index x) {
    const Index first = line.first + x * line.stride;
    const Index last = first + (Pixels - 1) * line.stride + (line.taps - 1) * line.dilation;
    if (first >= 0 && last < line.positions) {
      run_channels<Stride, Pixels, false>(line, x, first);
    } else {
      run_channels<Stride, Pixels, true>(line, x, first);
    }
  }

  template <int Stride, int Pixels, bool Edge>
  TREADLE_INLINE static void run_channels(const DepthwiseLine line, Index x, Index first) {
    for (Index channel = 0; channel < line.channels; channel += Isa::lanes) {
      float* pixels = line.pixels + x * line.pixel_stride + channel;
      Vec tile[Pixels] = {};
      if constexpr (Gradient) {
        TREADLE_UNROLL
        for (int p = 0; p < Pixels; ++p) tile[p] = load<Isa>(pixels + p * line.pixel_stride);
      }
      for (const Term* term = line.terms; term != line.terms + line.term_count; ++term) {
        const std::byte* input = line.input + term->a + channel * 4;
        std::byte* weights = line.weights + term->b + channel * 4;
        Index tap = 0;
        if constexpr (Stride != any_stride) {
          for (; tap + 3 <= line.taps; tap += 3) {
            add_taps<Stride, Pixels, 3, Edge>(line, tile, input, first + tap,
                                              weights + tap * line.tap_bytes);
          }
        }
        for (; tap < line.taps; ++tap) {
          add_taps<any_stride, Pixels, 1, Edge>(line, tile, input, first + tap * line.dilation,
                                                weights + tap * line.tap_bytes);
        }
      }
      if constexpr (!Gradient) {
        const Vec bias = load<Isa>(line.bias + channel);
        TREADLE_UNROLL
        for (int p = 0; p < Pixels; ++p) store<Isa>(pixels + p * line.pixel_stride, tile[p] + bias);
      }
    }
  }

  template <int Stride, int Pixels, int Taps, bool Edge>
  TREADLE_INLINE static void add_taps(const DepthwiseLine& line, Vec (&tile)[Pixels],
                                      const std::byte* input, Index position, std::byte* weights) {
    Vec taps[Taps] = {};
    if constexpr (!Gradient) {
      TREADLE_UNROLL
      for (int t = 0; t < Taps; ++t) taps[t] = load<Isa>(weights + t * line.tap_bytes);
    }
    constexpr int spacing = Stride == any_stride ? 1 : Stride;
    const Index step = Stride == any_stride ? line.stride : 1;
    const Index step_bytes = step * line.position_bytes;
    input += position * line.position_bytes;
    TREADLE_UNROLL
    for (int i = 0; i < (Pixels - 1) * spacing + Taps; ++i, input += step_bytes, position += step) {
      // Or g++ keeps a register, or a stack slot, for the offset of each load.
      asm("" : "+r"(input));
      if (Edge &&
          static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(line.positions)) {
        continue;
      }
      const Vec values = load<Isa>(input);
      TREADLE_UNROLL
      for (int t = 0; t < Taps; ++t) {
        if (i < t || (i - t) % spacing != 0 || (i - t) / spacing >= Pixels) continue;
        Vec& pixel = tile[(i - t) / spacing];
        if constexpr (Gradient) {
          taps[t] = Isa::fma(values, pixel, taps[t]);
        } else {
          pixel = Isa::fma(values, taps[t], pixel);
        }
      }
    }
    if constexpr (Gradient) {
      TREADLE_UNROLL
      for (int t = 0; t < Taps; ++t) {
        std::byte* total = weights + t * line.tap_bytes;
        store<Isa>(total, load<Isa>(total) + taps[t]);
      }
    }
  }
};

template <class Isa>
void spread(const Spread& work) {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  const Matrix source = work.source;
  const Matrix target = work.target;
  for (Index channel = 0; channel < work.channels; channel += Isa::lanes) {
    const auto group_start = [&](Index lane) {
      return (work.skipped + smaller(channel + lane, work.channels - 1)) / work.outputs *
             work.inputs;
    };
    const Index first = group_start(0);
    const Index span = group_start(Isa::lanes - 1) - first + work.inputs;
    Words places{};
    for (int lane = 0; lane < Isa::lanes; ++lane) {
      places[lane] = static_cast<std::uint32_t>(group_start(lane) - first);
    }
    for (Index row = 0; row < work.rows; ++row) {
      const float* from = source.floats() + row * source.row_stride + first;
      float* to = target.floats() + row * target.row_stride + channel;
      const Vec nearest = load<Isa>(from);
      for (Index input = 0; input < work.inputs; ++input) {
        const Words place = places + static_cast<std::uint32_t>(input);
        Vec values = Isa::permute(nearest, place);
        for (Index far = Isa::lanes; far < span; far += Isa::lanes) {
          values = place >= static_cast<std::uint32_t>(far)
                       ? Isa::permute(load<Isa>(from + far), place)
                       : values;
        }
        store<Isa>(to + input * work.target_step, values);
      }
    }
  }
}

}  // namespace treadle::kernels
