// Depthwise convolution, its weight gradient, and the copy that makes narrow groups depthwise.
#pragma once

#include "kernels/depthwise_sliding.hpp"

namespace treadle::kernels {

/// Each lane reads its own channel, all those of its group, or its own if there is one.
enum class LaneUse : std::uint8_t { own, grouped, partial };

/// A line that does not slide. A tile is a few pixels of one vector of channels. It takes several
/// taps at a time, so that each input that it loads serves as many multiply-adds.
template <class Isa, bool Gradient, LaneUse Use = LaneUse::own>
class Depthwise {
  using Words = typename Isa::Words;
  using Vec = typename Isa::Vec;
  static constexpr int any_stride = 0;
  /// Seven chains cover most of the latency, and leave AVX2 room for the taps.
  static constexpr int widest_tile = 7;
  static constexpr bool grouped = Use == LaneUse::grouped;
  static constexpr bool partial = Use == LaneUse::partial;

 public:
  static void run(const DepthwiseLine& line) {
    if constexpr (Use == LaneUse::own) {
      if (try_sliding(line)) return;
      if (line.group > 1) return Depthwise<Isa, Gradient, LaneUse::grouped>::run(line);
      if constexpr (!Gradient) {
        if (line.channels < Isa::lanes) return Depthwise<Isa, false, LaneUse::partial>::run(line);
      }
    }
    // Taking several taps at a time reorders the sums of a group or a gradient, and no others.
    if constexpr (Isa::is_tuned || Gradient || grouped) {
      if (line.dilation == 1 && line.stride == 1) return run_line<1>(line);
      if (line.dilation == 1 && line.stride == 2) return run_line<2>(line);
    }
    run_line<any_stride>(line);
  }

 private:
  /// The taps of a term that a tile has yet to take, and what its first pixel reads for the next.
  struct Cursor {
    const std::byte* input;
    Index position;
    std::byte* weights;
    Index taps;
  };

  TREADLE_INLINE static bool try_sliding(const DepthwiseLine& line) {
    if constexpr (Gradient) {
      return try_sliding_gradient<Isa>(line);
    } else {
      return line.channels < Isa::lanes ? try_sliding_sums<Isa, DataType::f32, true>(line)
                                        : try_sliding_sums<Isa, DataType::f32, false>(line);
    }
  }

  TREADLE_INLINE static Index used_lanes(const DepthwiseLine& line) {
    if (partial && line.channels >= Isa::lanes) __builtin_unreachable();
    return partial ? line.channels : Isa::lanes;
  }

  template <int Stride, int Pixels = widest_tile>
  static void run_line(const DepthwiseLine& line, Index x = 0) {
    for (; x + Pixels <= line.count; x += Pixels) run_tiles<Stride, Pixels>(line, x);
    if constexpr (Pixels > 1) {
      constexpr int narrower = Gradient ? (Pixels + 1) / 2 : Pixels - 3;
      // Going forward, one tile whose spare pixels are dropped is quicker than two narrow ones.
      if (!Gradient && line.count - x > narrower) return run_tiles<Stride, Pixels>(line, x);
      if (x < line.count) run_line<Stride, narrower>(line, x);
    }
  }

  template <int Stride, int Pixels>
  [[gnu::noinline]] static void run_tiles(const DepthwiseLine& line, Index x) {
    const Index first = line.first + x * line.stride;
    // A second form without the checks would seldom run in a narrower tile, which ends its line.
    // Beside the shuffles of a group, the checks cost little.
    if constexpr (Isa::is_tuned && !grouped && Pixels == widest_tile) {
      const Index last = first + (Pixels - 1) * line.stride + (line.taps - 1) * line.dilation;
      if (first >= 0 && last < line.positions) {
        return run_channels<Stride, Pixels, false>(line, x, first);
      }
    }
    run_channels<Stride, Pixels, true>(line, x, first);
  }

  template <int Stride, int Pixels, bool Edge>
  TREADLE_INLINE static void run_channels(const DepthwiseLine line, Index x, Index first) {
    Words group_start{};
    if constexpr (grouped) {
      TREADLE_UNROLL
      for (int lane = 0; lane < Isa::lanes; ++lane) group_start[lane] = lane;
      group_start &= ~static_cast<std::uint32_t>(line.group - 1);
    }
    for (Index next = 0; next < line.channels; next += Isa::lanes) {
      const Index channel = fitted<Isa>(line, next);
      const std::byte* input = line.input + channel * 4;
      std::byte* pixels = line.pixels + x * line.pixel_bytes + channel * 4;
      for (int p = 0; line.next_input_bytes != 0 && line.term_count > 0 && p < Pixels; ++p) {
        const std::byte* newest = input + line.terms[line.term_count - 1].a;
        prefetch_to_l2(newest + (first + p * line.stride) * line.position_bytes +
                       line.next_input_bytes);
        prefetch_to_l2(pixels + p * line.pixel_bytes + line.next_pixel_bytes);
      }
      run_tile<Stride, Pixels, Edge>(line, input, first, channel, pixels, line.count - x,
                                     group_start);
    }
  }

  template <int Stride, int Pixels, bool Edge>
  TREADLE_INLINE static void run_tile(const DepthwiseLine& line, const std::byte* input,
                                      Index first, Index channel, std::byte* pixels,
                                      Index pixels_left, Words group_start) {
    Vec tile[Pixels] = {};
    if constexpr (Gradient) {
      TREADLE_UNROLL
      for (int p = 0; p < Pixels; ++p) tile[p] = load<Isa>(pixels + p * line.pixel_bytes);
    }
    for (const Term* term = line.terms; term != line.terms + line.term_count; ++term) {
      Cursor next{input + term->a + first * line.position_bytes, first,
                  line.weights + term->b + channel * 4, line.taps};
      if constexpr (Stride != any_stride) {
        if constexpr (Use == LaneUse::own && Pixels == widest_tile) {
          if constexpr (Stride == 1) add_runs<Stride, 7, Edge>(line, tile, next, group_start);
          add_runs<Stride, 5, Edge>(line, tile, next, group_start);
        }
        add_runs<Stride, 3, Edge>(line, tile, next, group_start);
      }
      add_runs<Stride, 1, Edge>(line, tile, next, group_start);
    }
    if constexpr (!Gradient) {
      const std::byte* addend =
          line.bias != nullptr ? reinterpret_cast<const std::byte*>(line.bias + channel) : pixels;
      const Index addend_stride = line.bias != nullptr ? 0 : line.pixel_bytes;
      TREADLE_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        if (p == pixels_left) break;
        const Vec sum = tile[p] + load<Isa>(addend + p * addend_stride, used_lanes(line));
        store<Isa>(pixels + p * line.pixel_bytes, bounded<Isa>(sum, line.bounds), used_lanes(line));
      }
    }
  }

  /// Takes runs of `Taps` taps for as long as that many are left.
  template <int Stride, int Taps, bool Edge, int Pixels>
  TREADLE_INLINE static void add_runs(const DepthwiseLine& line, Vec (&tile)[Pixels], Cursor& next,
                                      Words group_start) {
    constexpr int spacing = Stride == any_stride ? 1 : Stride;
    constexpr int reach = (Pixels - 1) * spacing + Taps;
    const Index step = Stride == any_stride ? line.stride : 1;
    const Index run = Stride == any_stride ? line.dilation : Taps;
    for (; next.taps >= Taps; next.taps -= Taps) {
      const std::byte* input = next.input;
      const auto read = [&](int i, const auto& use) TREADLE_LAMBDA {
        const Index step_bytes = step * line.position_bytes;
        if (i % 3 == 0) {
          if (i > 0) input += 3 * step_bytes;
          // Or g++ keeps a register, or a stack slot, for the offset of each load.
          asm("" : "+r"(input));
        }
        const auto position = static_cast<std::uint64_t>(next.position + i * step);
        if ((i % spacing < Taps) &&
            (!Edge || position < static_cast<std::uint64_t>(line.positions))) {
          use(Isa::in_register(load<Isa>(input + i % 3 * step_bytes, used_lanes(line))));
        }
      };
      if constexpr (grouped) {
        Vec inputs[reach] = {};
        TREADLE_UNROLL
        for (int i = 0; i < reach; ++i)
          read(i, [&](Vec values) TREADLE_LAMBDA { inputs[i] = values; });
        Words places = group_start;
        std::byte* weights = next.weights;
        for (Index member = 0; member < line.group;
             ++member, places += 1, weights += line.input_bytes) {
          add_taps<spacing, Taps>(line, tile, weights, [&](int i, const auto& use) TREADLE_LAMBDA {
            use(Isa::permute(inputs[i], places));
          });
        }
      } else {
        add_taps<spacing, Taps>(line, tile, next.weights, read);
      }
      next.input += run * line.position_bytes;
      next.position += run;
      next.weights += Taps * line.tap_bytes;
    }
  }

  /// `read(i, use)` passes input i of the run to `use`, unless it falls on padding.
  template <int Spacing, int Taps, int Pixels, class Read>
  TREADLE_INLINE static void add_taps(const DepthwiseLine& line, Vec (&tile)[Pixels],
                                      std::byte* weights, const Read& read) {
    Vec taps[Taps] = {};
    if constexpr (!Gradient) {
      const std::byte* tap = weights;
      TREADLE_UNROLL
      for (int t = 0; t < Taps; ++t, tap += line.tap_bytes) {
        asm("" : "+r"(tap));
        taps[t] = load<Isa>(tap);
      }
    }
    TREADLE_UNROLL
    for (int i = 0; i < (Pixels - 1) * Spacing + Taps; ++i) {
      read(i, [&](Vec values) TREADLE_LAMBDA {
        TREADLE_UNROLL
        for (int t = 0; t < Taps; ++t) {
          if (i < t || (i - t) % Spacing != 0 || (i - t) / Spacing >= Pixels) continue;
          Vec& pixel = tile[(i - t) / Spacing];
          if constexpr (Gradient) {
            taps[t] = Isa::fma(values, pixel, taps[t]);
          } else {
            pixel = Isa::fma(values, taps[t], pixel);
          }
        }
      });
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
