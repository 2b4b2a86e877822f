#include <algorithm>
#include <limits>

#include "onnx/operators/quantization.hpp"
#include "onnx/operators/windows.hpp"

namespace treadle::onnx {
namespace {

/// The pooling operator takes PyTorch's padding: equal at both ends, and at most half a kernel.
/// For any other, the input is padded first.
class Pooling {
 public:
  explicit Pooling(const Call& c)
      : window_(c, c[0].shape(), c.integers("kernel_shape")), input_(c[0].shape()) {
    window_.pad_to_same(c, input_);
    rounds_up_ = c.integer("ceil_mode", 0) != 0 && c.string("auto_pad", "NOTSET") == "NOTSET";
    for (int axis = 0; axis < window_.kernel.rank(); ++axis) {
      is_dilated_ |= window_.dilation[axis] > 1;
      has_native_padding_ &= window_.before[axis] == window_.after[axis] &&
                             window_.before[axis] <= window_.kernel[axis] / 2;
    }
  }

  Expr maximum_of(const Expr& x) const {
    if (holds_bytes(x)) return quantize(maximum_of(dequantize({x})), {}, {}, x.type());
    if (is_float(x.type()) && has_native_padding_) return pool(x, PoolKind::max, false);
    const Expr padded = padded_with(x, lowest_of(x), true);
    return is_float(x.type()) ? pool_padded(padded, PoolKind::max) : combine_taps(padded, maximum);
  }

  /// Of each maximum, the least of `numbers` that has it.
  Expr numbers_of_maxima(const Expr& x, const Expr& maxima, const Expr& numbers) const {
    const Expr none = number_like(numbers, double(max_elements));
    const Exprs values = taps_of(padded_with(x, lowest_of(x), true));
    const Exprs places = taps_of(padded_with(numbers, none, true));
    Expr found = expand(none, maxima.shape());
    for (std::size_t tap = 0; tap < values.size(); ++tap) {
      found = where(equal(found, none), where(values[tap] < maxima, none, places[tap]), found);
    }
    return found;
  }

  Expr average_of(const Expr& x, bool counts_padding) const {
    if (is_float(x.type()) && has_native_padding_ && !is_dilated_)
      return pool(x, PoolKind::average, counts_padding);
    // Whether what `ceil_mode` adds counts as padding is not specified. PyTorch says no, and ONNX's
    // tests say yes for dilated windows, which PyTorch lacks.
    if (counts_padding && is_dilated_)
      return mean_of_windows(padded_with(x, number_like(x, 0), true));
    Ints pixels = input_;
    pixels[0] = pixels[1] = 1;
    const Expr ones = filled_like(x, pixels, 1);
    const Expr zero = number_like(x, 0);
    const Expr counted = counts_padding
                             ? padded_to_end(padded_with(ones, number_like(x, 1), false), zero)
                             : padded_with(ones, zero, true);
    return mean_of_windows(padded_with(x, zero, true)) / mean_of_windows(counted);
  }

  Expr sum_of(const Expr& x) const {
    return mean_of_windows(padded_with(x, number_like(x, 0), true)) *
           double(checked_elements("kernel", window_.kernel));
  }

 private:
  static Expr lowest_of(const Expr& x) { return identity_of(ScalarFunction::maximum, x); }

  Int outputs(int axis) const {
    const Int end = input_[axis + 2] + window_.before[axis];
    const Int slack = end + window_.after[axis] - window_.reach(axis) +
                      (rounds_up_ ? window_.stride[axis] - 1 : 0);
    const Int last = slack / window_.stride[axis];
    return rounds_up_ && last * window_.stride[axis] >= end ? last : last + 1;
  }

  Expr pool(const Expr& x, PoolKind kind, bool counts_padding) const {
    return x.builder().add(PoolSpec{kind, window_.kernel, window_.stride, window_.dilation,
                                    window_.before, rounds_up_, counts_padding},
                           {x});
  }
  Expr pool_padded(const Expr& x, PoolKind kind) const {
    return x.builder().add(PoolSpec{kind, window_.kernel, window_.stride, window_.dilation}, {x});
  }

  Expr padded_with(const Expr& x, const Expr& value, bool to_last_window) const {
    Ints before(2);
    Ints after(2);
    before.insert(before.end(), window_.before.begin(), window_.before.end());
    for (int axis = 0; axis < window_.kernel.rank(); ++axis) {
      after.push_back(to_last_window ? window_end(axis) - input_[axis + 2] - window_.before[axis]
                                     : Int(window_.after[axis]));
    }
    return pad(x, before, after, value);
  }
  Expr padded_to_end(const Expr& x, const Expr& value) const {
    Ints after(2);
    for (int axis = 0; axis < window_.kernel.rank(); ++axis)
      after.push_back(window_end(axis) - x.size(axis + 2));
    return pad(x, Ints(x.rank()), after, value);
  }
  Int window_end(int axis) const {
    return (outputs(axis) - 1) * window_.stride[axis] + window_.reach(axis);
  }

  /// What each tap sees of a padded image, in row-major order.
  Exprs taps_of(const Expr& padded) const {
    constexpr Index most_taps = 4096;
    if (checked_elements("kernel", window_.kernel) > most_taps)
      refuse("this kind of pooling takes at most ", most_taps, " taps");
    Exprs taps{padded};
    for (int axis = 0; axis < window_.kernel.rank(); ++axis) {
      Exprs finer;
      for (const Expr& tap : taps) {
        for (Index i = 0; i < window_.kernel[axis]; ++i) {
          finer.push_back(slice(tap, axis + 2, i * window_.dilation[axis], outputs(axis),
                                window_.stride[axis]));
        }
      }
      taps = std::move(finer);
    }
    return taps;
  }

  Expr combine_taps(const Expr& padded, Expr (*combine)(const Expr&, const Expr&)) const {
    Expr result;
    for (const Expr& tap : taps_of(padded)) result = result ? combine(result, tap) : tap;
    return result;
  }

  Expr mean_of_windows(const Expr& padded) const {
    if (is_float(padded.type()) && !is_dilated_) return pool_padded(padded, PoolKind::average);
    return combine_taps(padded, graph::operator+) /
           double(checked_elements("kernel", window_.kernel));
  }

  WindowAttributes window_;
  Ints input_;
  bool rounds_up_ = false;
  bool is_dilated_ = false;
  bool has_native_padding_ = true;
};

Expr max_pool(Call& c) {
  const Pooling pooling(c);
  const Expr maxima = pooling.maximum_of(c[0]);
  if (!c.wants(1)) return maxima;
  std::vector<int> order = axes_from(0, c[0].rank());
  if (c.integer("storage_order", 0) != 0) std::reverse(order.begin() + 2, order.end());
  const Expr numbers =
      reshape(iota(c.builder(), product(c[0].shape())), permute(c[0], order).shape());
  c.set(1, pooling.numbers_of_maxima(c[0], maxima, permute(numbers, order)));
  return maxima;
}

template <class Sum>
Expr lp_norm(const Call& c, const Sum& sum_of) {
  const auto p = double(c.integer("p", 2));
  const Expr x = widen_halves(c[0]);
  return cast(power(sum_of(power(abs(x), p)), 1 / p), c[0].type());
}

std::vector<int> pixel_axes_of(const Expr& x) { return axes_from(2, x.rank()); }

Expr global_max_pool(Call& c) {
  const Expr& x = c[0];
  const std::span<const Int> pixels = std::span(x.shape()).subspan(smaller(2, x.rank()));
  if (!is_float(x.type()) || pixels.empty() || pixels.size() > 3 ||
      product(pixels).known().value_or(0) == 0) {
    return reduce(x, ScalarFunction::maximum, pixel_axes_of(x));
  }
  return c.builder().add(PoolSpec{PoolKind::max, hints_of({pixels.begin(), pixels.end()})}, {x});
}

constexpr Operator pooling_table[] = {
    {"MaxPool", max_pool,
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads "
     "storage_order strides"},
    {"AveragePool",
     [](Call& c) { return Pooling(c).average_of(c[0], c.integer("count_include_pad", 0) != 0); },
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode count_include_pad dilations "
     "kernel_shape pads strides"},
    {"LpPool",
     [](Call& c) { return lp_norm(c, [&](const Expr& x) { return Pooling(c).sum_of(x); }); },
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape p pads strides"},
    {"GlobalAveragePool", [](Call& c) { return mean(c[0], pixel_axes_of(c[0])); }},
    {"GlobalMaxPool", global_max_pool},
    {"GlobalLpPool",
     [](Call& c) { return lp_norm(c, [](const Expr& x) { return sum(x, pixel_axes_of(x)); }); },
     "p"},
};

}  // namespace

Operators pooling_operators() { return pooling_table; }

}  // namespace treadle::onnx
