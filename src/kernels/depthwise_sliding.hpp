// Depthwise lines of up to 3 x 3 taps, which stay in registers while a window slides along.
#pragma once

#include "kernels/access.hpp"
#include "kernels/conv_steps.hpp"

namespace treadle::kernels {

inline constexpr int most_sliding_rows = 3;

/// Where the vector that would start at channel `next` does: the last one moves back to fit.
template <class Isa>
TREADLE_INLINE Index fitted(const DepthwiseLine& line, Index next) {
  return larger(0, smaller(next, line.channels - Isa::lanes));
}

/// Pixels are f32, or have the input's type.
template <class Isa, DataType Input>
TREADLE_INLINE void store_pixel(DataType type, std::byte* pixel, typename Isa::Vec x, Index count) {
  type == Input ? store<Isa, Input>(pixel, x, count) : store<Isa>(pixel, x, count);
}

/// Reads one vector of channels along a line, a column of `Rows` at a time.
template <class Isa, int Rows, int Stride, DataType Type = DataType::f32, bool Partial = false>
class Columns {
 public:
  using Vec = typename Isa::Vec;

  TREADLE_INLINE Columns(const DepthwiseLine& line, Index channel)
      : line_(line), offset_(line.first * line.position_bytes), position_(line.first) {
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r)
      rows_[r] = line.input + line.terms[r].a + channel * element_bytes(Type);
  }

  TREADLE_INLINE void read(Vec (&column)[Rows]) {
    const Index count = Partial ? line_.channels : Isa::lanes;
    if (static_cast<std::uint64_t>(position_++) < static_cast<std::uint64_t>(line_.positions))
        [[likely]] {
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        column[r] = Isa::in_register(load<Isa, Type>(rows_[r] + offset_, count));
      }
    } else {
      TREADLE_UNROLL
      for (Vec& values : column) values = Vec{};
    }
    // The next line shares all but its last few rows with this one.
    if (line_.next_input_bytes != 0) {
      TREADLE_UNROLL
      for (int r = Rows < Stride ? 0 : Rows - Stride; r < Rows; ++r) {
        prefetch_to_l2(rows_[r] + offset_ + line_.next_input_bytes);
      }
    }
    offset_ += line_.position_bytes;
  }

 private:
  const DepthwiseLine& line_;
  const std::byte* rows_[Rows];
  Index offset_;
  Index position_;
};

TREADLE_INLINE std::byte* weight_at(const DepthwiseLine& line, int row, int tap, Index channel) {
  return line.weights + line.terms[row].b + tap * line.tap_bytes + channel * 4;
}

/// Up to 3 x 3 taps stay in registers. Each column of the input goes into the sums of all the
/// pixels that read it, which are independent chains.
template <class Isa, int Rows, int Taps, int Stride, DataType Type, bool Partial>
void slide_sums(const DepthwiseLine& given) {
  using Vec = typename Isa::Vec;
  const DepthwiseLine line = given;
  if (Partial && (line.channels <= 0 || line.channels >= Isa::lanes)) __builtin_unreachable();
  const Index count = Partial ? line.channels : Isa::lanes;
  const DataType type = Type == DataType::f32 ? Type : line.pixel_type;
  for (Index next = 0; next < line.channels; next += Isa::lanes) {
    const Index channel = fitted<Isa>(line, next);
    Vec taps[Taps][Rows];
    TREADLE_UNROLL
    for (int i = 0; i < Taps * Rows; ++i) {
      taps[i / Rows][i % Rows] = load<Isa>(weight_at(line, i % Rows, i / Rows, channel));
    }
    // Sum t has taken t taps. The compiler drops those that a stride skips.
    Vec sums[Taps + 1] = {load<Isa>(line.bias + channel)};
    Columns<Isa, Rows, Stride, Type, Partial> columns(line, channel);
    const auto advance = [&]() TREADLE_LAMBDA {
      Vec column[Rows];
      columns.read(column);
      TREADLE_UNROLL
      for (int t = Taps - 1; t >= 0; --t) {
        sums[t + 1] = sums[t];
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) sums[t + 1] = Isa::fma(column[r], taps[t][r], sums[t + 1]);
      }
    };
    TREADLE_UNROLL
    for (int i = 0; i < Taps - Stride; ++i) advance();
    std::byte* pixel = line.pixels + channel * element_bytes(type);
    for (Index x = line.count; x > 0; --x, pixel += line.pixel_bytes) {
      TREADLE_UNROLL
      for (int i = 0; i < Stride; ++i) advance();
      if (line.next_input_bytes != 0) prefetch_to_l2(pixel + line.next_pixel_bytes);
      store_pixel<Isa, Type>(type, pixel, bounded<Isa>(sums[Taps], line.bounds), count);
    }
  }
}

/// The gradients of those taps stay in registers, with a window of the input that slides along.
template <class Isa, int Rows, int Taps, int Stride>
void slide_window(const DepthwiseLine& given) {
  using Vec = typename Isa::Vec;
  const DepthwiseLine line = given;
  for (Index channel = 0; channel < line.channels; channel += Isa::lanes) {
    Vec taps[Taps][Rows] = {};
    Vec window[Taps][Rows] = {};
    Columns<Isa, Rows, Stride> columns(line, channel);
    const auto advance = [&]() TREADLE_LAMBDA {
      TREADLE_UNROLL
      for (int i = 0; i < (Taps - 1) * Rows; ++i)
        window[i / Rows][i % Rows] = window[i / Rows + 1][i % Rows];
      columns.read(window[Taps - 1]);
    };
    TREADLE_UNROLL
    for (int i = 0; i < Taps - Stride; ++i) advance();
    const std::byte* pixel = line.pixels + channel * 4;
    for (Index x = line.count; x > 0; --x, pixel += line.pixel_bytes) {
      TREADLE_UNROLL
      for (int i = 0; i < Stride; ++i) advance();
      if (line.next_input_bytes != 0) prefetch_to_l2(pixel + line.next_pixel_bytes);
      const Vec gradient = Isa::in_register(load<Isa>(pixel));
      TREADLE_UNROLL
      for (int i = 0; i < Taps * Rows; ++i) {
        Vec& tap = taps[i / Rows][i % Rows];
        tap = Isa::fma(window[i / Rows][i % Rows], gradient, tap);
      }
    }
    TREADLE_UNROLL
    for (int i = 0; i < Taps * Rows; ++i) {
      std::byte* total = weight_at(line, i % Rows, i / Rows, channel);
      store<Isa>(total, load<Isa>(total) + taps[i / Rows][i % Rows]);
    }
  }
}

TREADLE_INLINE bool may_slide(const DepthwiseLine& line) {
  return line.group == 1 && (line.dilation == 1 || line.taps <= 1);
}

/// Both return whether the line has a form that slides.
template <class Isa, DataType Type, bool Partial, int Rows = most_sliding_rows>
bool try_sliding_sums(const DepthwiseLine& line) {
  if (line.term_count != Rows) {
    if constexpr (Rows > 1) return try_sliding_sums<Isa, Type, Partial, Rows - 1>(line);
    return false;
  }
  if (!may_slide(line) || line.bias == nullptr) return false;
  void (*kernel)(const DepthwiseLine&) = nullptr;
  if (line.taps == 3 && line.stride == 1) kernel = slide_sums<Isa, Rows, 3, 1, Type, Partial>;
  if (line.taps == 3 && line.stride == 2) kernel = slide_sums<Isa, Rows, 3, 2, Type, Partial>;
  // The phases of a stride's input gradient.
  if (line.taps == 2 && line.stride == 1) kernel = slide_sums<Isa, Rows, 2, 1, Type, Partial>;
  if (line.taps == 1 && line.stride == 1) kernel = slide_sums<Isa, Rows, 1, 1, Type, Partial>;
  if (kernel != nullptr) kernel(line);
  return kernel != nullptr;
}

template <class Isa, int Rows = most_sliding_rows>
bool try_sliding_gradient(const DepthwiseLine& line) {
  if (line.term_count != Rows) {
    if constexpr (Rows > 1) return try_sliding_gradient<Isa, Rows - 1>(line);
    return false;
  }
  if (!may_slide(line) || line.taps != 3 || line.stride > 2) return false;
  (line.stride == 1 ? slide_window<Isa, Rows, 3, 1> : slide_window<Isa, Rows, 3, 2>)(line);
  return true;
}

/// A line of a narrow type slides, unless all its taps fall on padding.
template <class Isa, DataType Type>
void slide_over_narrow(const DepthwiseLine& line) {
  if (try_sliding_sums<Isa, Type, false>(line)) return;
  for (Index next = 0; next < line.channels; next += Isa::lanes) {
    const Index channel = fitted<Isa>(line, next);
    const auto sum =
        bounded<Isa>(typename Isa::Vec{} + load<Isa>(line.bias + channel), line.bounds);
    std::byte* pixel = line.pixels + channel * element_bytes(line.pixel_type);
    for (Index x = 0; x < line.count; ++x, pixel += line.pixel_bytes) {
      store_pixel<Isa, Type>(line.pixel_type, pixel, sum, Isa::lanes);
    }
  }
}

}  // namespace treadle::kernels
