// Depthwise convolution, its weight gradient, and the copy that makes narrow groups depthwise.
#pragma once

#include "kernels/access.hpp"
#include "kernels/conv_steps.hpp"

namespace treadle::kernels {

/// Up to 3 x 3 taps stay in registers, with a window of the input that slides along the whole line.
template <class Isa, bool Gradient, int Rows, int Taps, int Stride>
void slide_window(const DepthwiseLine& given) {
  using Vec = typename Isa::Vec;
  const DepthwiseLine line = given;
  for (Index channel = 0; channel < line.channels; channel += Isa::lanes) {
    const auto weight = [&](int row, int tap) TREADLE_LAMBDA {
      return line.weights + line.terms[row].b + tap * line.tap_bytes + channel * 4;
    };
    const std::byte* rows[Rows];
    Vec taps[Rows][Taps] = {};
    Vec window[Rows][Taps] = {};
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      rows[r] = line.input + line.terms[r].a + channel * 4;
      TREADLE_UNROLL
      for (int t = 0; t < Taps && !Gradient; ++t) taps[r][t] = load<Isa>(weight(r, t));
    }
    Index offset = line.first * line.position_bytes;
    Index position = line.first;
    const auto advance = [&]() TREADLE_LAMBDA {
      const bool inside =
          static_cast<std::uint64_t>(position++) < static_cast<std::uint64_t>(line.positions);
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        TREADLE_UNROLL
        for (int t = 0; t + 1 < Taps; ++t) window[r][t] = window[r][t + 1];
        window[r][Taps - 1] = inside ? Isa::in_register(load<Isa>(rows[r] + offset)) : Vec{};
        // The next line shares all but its last few rows with this one.
        if (r >= Rows - Stride && line.next_input_bytes != 0)
          fetch_ahead(rows[r] + offset + line.next_input_bytes);
      }
      offset += line.position_bytes;
    };
    TREADLE_UNROLL
    for (int i = 0; i < Taps - Stride; ++i) advance();
    float* pixel = line.pixels + channel;
    const Vec bias = Gradient ? Vec{} : load<Isa>(line.bias + channel);
    for (Index x = line.count; x > 0; --x, pixel += line.pixel_stride) {
      TREADLE_UNROLL
      for (int i = 0; i < Stride; ++i) advance();
      if (line.next_input_bytes != 0) fetch_ahead(pixel + line.next_pixels);
      Vec value = Gradient ? Isa::in_register(load<Isa>(pixel)) : bias;
      TREADLE_UNROLL
      for (int i = 0; i < Rows * Taps; ++i) {
        Vec& tap = taps[i % Rows][i / Rows];
        Vec& sum = Gradient ? tap : value;
        sum = Isa::fma(window[i % Rows][i / Rows], Gradient ? value : tap, sum);
      }
      if constexpr (!Gradient) store<Isa>(pixel, value);
    }
    TREADLE_UNROLL
    for (int i = 0; i < Rows * Taps && Gradient; ++i) {
      std::byte* total = weight(i % Rows, i / Rows);
      store<Isa>(total, load<Isa>(total) + taps[i % Rows][i / Rows]);
    }
  }
}

/// Returns whether the line has a form that `slide_window` takes.
template <class Isa, bool Gradient, int Rows = 3>
bool try_sliding(const DepthwiseLine& line) {
  if (line.term_count != Rows) {
    if constexpr (Rows > 1) return try_sliding<Isa, Gradient, Rows - 1>(line);
    return false;
  }
  if (line.group > 1 || (line.dilation != 1 && line.taps > 1)) return false;
  if (!Gradient && line.bias == nullptr) return false;
  void (*kernel)(const DepthwiseLine&) = nullptr;
  if (line.taps == 3 && line.stride == 1) kernel = slide_window<Isa, Gradient, Rows, 3, 1>;
  if (line.taps == 3 && line.stride == 2) kernel = slide_window<Isa, Gradient, Rows, 3, 2>;
  if constexpr (!Gradient) {  // The phases of a stride's input gradient.
    if (line.taps == 2 && line.stride == 1) kernel = slide_window<Isa, Gradient, Rows, 2, 1>;
    if (line.taps == 1 && line.stride == 1) kernel = slide_window<Isa, Gradient, Rows, 1, 1>;
  }
  if (kernel != nullptr) kernel(line);
  return kernel != nullptr;
}

/// Any other line. A tile is a few pixels of one vector of channels. It takes three taps at a time,
/// so that each input that it loads serves up to three multiply-adds.
template <class Isa, bool Gradient, bool Grouped = false>
class Depthwise {
  using Words = typename Isa::Words;
  using Vec = typename Isa::Vec;
  static constexpr int any_stride = 0;

 public:
  static void run(const DepthwiseLine& line) {
    if constexpr (!Grouped) {
      if (try_sliding<Isa, Gradient>(line)) return;
      if (line.group > 1) return Depthwise<Isa, Gradient, true>::run(line);
    }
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
    Words group_start{};
    if constexpr (Grouped) {
      TREADLE_UNROLL
      for (int lane = 0; lane < Isa::lanes; ++lane) group_start[lane] = lane;
      group_start &= ~static_cast<std::uint32_t>(line.group - 1);
    }
    for (Index channel = 0; channel < line.channels; channel += Isa::lanes) {
      const std::byte* input = line.input + channel * 4;
      float* pixels = line.pixels + x * line.pixel_stride + channel;
      for (int p = 0; line.next_input_bytes != 0 && line.term_count > 0 && p < Pixels; ++p) {
        const std::byte* newest = input + line.terms[line.term_count - 1].a;
        fetch_ahead(newest + (first + p * line.stride) * line.position_bytes +
                    line.next_input_bytes);
        fetch_ahead(pixels + p * line.pixel_stride + line.next_pixels);
      }
      run_tile<Stride, Pixels, Edge>(line, input, first, channel, pixels, group_start);
    }
  }

  template <int Stride, int Pixels, bool Edge>
  TREADLE_INLINE static void run_tile(const DepthwiseLine& line, const std::byte* input,
                                      Index first, Index channel, float* pixels,
                                      Words group_start) {
    Vec tile[Pixels] = {};
    if constexpr (Gradient) {
      TREADLE_UNROLL
      for (int p = 0; p < Pixels; ++p) tile[p] = load<Isa>(pixels + p * line.pixel_stride);
    }
    for (const Term* term = line.terms; term != line.terms + line.term_count; ++term) {
      for (Index member = 0; member < (Grouped ? line.group : 1); ++member) {
        std::byte* weights = line.weights + term->b + member * line.input_bytes + channel * 4;
        const Words places = group_start + static_cast<std::uint32_t>(member);
        Index tap = 0;
        if constexpr (Stride != any_stride) {
          for (; tap + 3 <= line.taps; tap += 3) {
            add_taps<Stride, Pixels, 3, Edge>(line, tile, input + term->a, first + tap,
                                              weights + tap * line.tap_bytes, places);
          }
        }
        for (; tap < line.taps; ++tap) {
          add_taps<any_stride, Pixels, 1, Edge>(line, tile, input + term->a,
                                                first + tap * line.dilation,
                                                weights + tap * line.tap_bytes, places);
        }
      }
    }
    if constexpr (!Gradient) {
      const float* addend = line.bias != nullptr ? line.bias + channel : pixels;
      const Index addend_stride = line.bias != nullptr ? 0 : line.pixel_stride;
      TREADLE_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        store<Isa>(pixels + p * line.pixel_stride, tile[p] + load<Isa>(addend + p * addend_stride));
      }
    }
  }

  template <int Stride, int Pixels, int Taps, bool Edge>
  TREADLE_INLINE static void add_taps(const DepthwiseLine& line, Vec (&tile)[Pixels],
                                      const std::byte* input, Index position, std::byte* weights,
                                      Words places) {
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
      const Vec values =
          Grouped ? Isa::permute(load<Isa>(input), places) : Isa::in_register(load<Isa>(input));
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
