// The usual kinds run on the resizing kernel, for any size. The others take one axis at a time, as
// a weighted sum of gathered pixels, and are translated anew for each size.
#include <algorithm>
#include <cmath>

#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

struct ResizedAxis {
  int axis;
  Int inputs;
  Int outputs;
  std::optional<double> scale = {};  ///< If it is not outputs / inputs.
  double crop_start = 0;
  double crop_end = 1;
};

/// For one output.
struct Tap {
  double input;
  double weight;
};

class Resizing {
 public:
  explicit Resizing(const Call& c)
      : c_(c),
        mode_(c.string("mode", "nearest")),
        coordinates_(c.string("coordinate_transformation_mode",
                              c.opset() < 11 ? "asymmetric" : "half_pixel")),
        rounding_(c.string("nearest_mode", "round_prefer_floor")) {
    const Expr& x = c[0];
    const std::vector<int> named =
        c.has("axes") ? checked_axes(c.integers("axes"), x.rank()) : axes_from(0, x.rank());
    for (const int axis : named) axes_.push_back({axis, x.size(axis), x.size(axis)});
    const Expr sizes = c.opset() < 11 ? Expr() : c.optional(3);
    if (sizes && product(sizes.shape()) > 0) {
      read_sizes(sizes);
    } else {
      read_scales();
    }
    if (crops()) read_crop();
    std::erase_if(axes_, [&](const ResizedAxis& axis) {
      return !crops() && axis.scale.value_or(1) == 1 && coordinates_ != "tf_half_pixel_for_nn" &&
             axis.inputs == axis.outputs;
    });
  }

  Expr result() const {
    Expr x = c_[0];
    if (axes_.empty()) return x;
    if (const std::optional<ResizeSpec> spec = kernel_spec()) {
      Ints shape = x.shape();
      for (const ResizedAxis& axis : axes_) shape[axis.axis] = axis.outputs;
      return c_.builder().add(*spec, {x}, {x.type(), shape});
    }
    if (mode_ != "nearest" && x.type() != DataType::f64) x = cast(x, DataType::f32);
    for (const ResizedAxis& axis : axes_) x = resized(x, axis);
    return cast(mode_ != "nearest" && is_integer(c_[0].type()) ? saturated(x, c_[0]) : x,
                c_[0].type());
  }

 private:
  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  /// Rounded, and clamped to the range of the type of `like`.
  static Expr saturated(const Expr& x, const Expr& like) {
    const Expr lowest = cast(identity_of(ScalarFunction::maximum, like), x.type());
    const Expr highest = cast(identity_of(ScalarFunction::minimum, like), x.type());
    return minimum(maximum(apply(ScalarFunction::round, {x}), lowest), highest);
  }

  void check_count(std::string_view name, std::size_t count, std::size_t each = 1) const {
    if (count != each * axes_.size())
      fail("there are ", count, " values of ", name, ", expected ", each * axes_.size());
  }

  void read_sizes(const Expr& given) {
    const Ints sizes = c_.read(given);
    check_count("sizes", sizes.size());
    for (std::size_t i = 0; i < axes_.size(); ++i) axes_[i].outputs = sizes[i];
    const std::string_view policy = c_.string("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch" || axes_.empty()) return;
    std::vector<double> scales;
    scales.reserve(axes_.size());
    for (const ResizedAxis& axis : axes_) scales.push_back(scale_of(axis));
    const double scale =
        policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    for (ResizedAxis& axis : axes_) {
      axis.scale = scale;
      axis.outputs = whole_size(scale * double(axis.inputs.fixed()) + 0.5);
    }
  }

  void read_scales() {
    const std::vector<float> attribute = c_.reals("scales");
    const std::vector<double> scales = c_.has("scales")
                                           ? std::vector<double>(attribute.begin(), attribute.end())
                                           : c_.read_floats(c_[c_.opset() < 11 ? 1 : 2]);
    check_count("scales", scales.size());
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const double scale = scales[i];
      if (!(scale > 0x1p-24 && scale < 0x1p24))
        fail("a scale is ", static_cast<float>(scale), ", expected 2^-24 to 2^24");
      // Such a fraction times any usual size is exact, so the size can stay a formula.
      constexpr Index denominator = 1024;
      const double numerator = scale * denominator;
      const Int& inputs = axes_[i].inputs;
      axes_[i].outputs =
          numerator == std::floor(numerator)
              ? inputs * Index(numerator) / denominator
              : whole_size(static_cast<float>(scale) * static_cast<float>(inputs.fixed()));
      axes_[i].scale = scale;
    }
  }

  void read_crop() {
    const std::vector<double> corners = c_.read_floats(c_[1]);
    check_count("roi", corners.size(), 2);
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      axes_[i].crop_start = corners[i];
      axes_[i].crop_end = corners[axes_.size() + i];
    }
  }

  static Index whole_size(double size) {
    if (!(size >= 0 && size < double(max_elements)))
      fail("a size is ", static_cast<float>(size), ", expected 0 to 2^48");
    return static_cast<Index>(size);
  }

  static double scale_of(const ResizedAxis& axis) {
    return axis.scale ? *axis.scale : double(axis.outputs.fixed()) / double(axis.inputs.fixed());
  }

  std::optional<ResizeSpec> kernel_spec() const {
    const Expr& x = c_[0];
    const bool is_centred = coordinates_ == "half_pixel" || coordinates_ == "pytorch_half_pixel";
    if (!is_float(x.type()) || x.rank() < 3 || x.rank() > 4 || c_.integer("antialias", 0) != 0)
      return std::nullopt;
    ResizeSpec spec{mode_ == "nearest" ? ResizeMode::nearest_exact : ResizeMode::linear};
    spec.aligns_corners = mode_ == "linear" && coordinates_ == "align_corners";
    for (const ResizedAxis& axis : axes_) {
      if (axis.axis < 2 || axis.inputs < 1 || axis.outputs < 2) return std::nullopt;
      const bool is_whole =
          axis.scale ? *axis.scale == std::floor(*axis.scale) : axis.outputs % axis.inputs == 0;
      if (mode_ == "nearest") {
        // Each input is then repeated.
        const bool floors = rounding_ == "floor" || c_.opset() < 11;
        if (!is_whole ||
            !(is_centred ? rounding_.starts_with("round") : coordinates_ == "asymmetric" && floors))
          return std::nullopt;
      } else if (mode_ != "linear" || !(is_centred || spec.aligns_corners) ||
                 axis.inputs == axis.outputs) {
        return std::nullopt;
      }
      spec.scales[axis.axis - 2] = axis.scale.value_or(0);
    }
    return spec;
  }

  double place_of(const ResizedAxis& axis, double output) const {
    const auto inputs = double(axis.inputs.hint());
    const double scale = scale_of(axis);
    const double outputs = axis.scale ? scale * inputs : double(axis.outputs.hint());
    if (coordinates_ == "asymmetric") return output / scale;
    if (coordinates_ == "align_corners")
      return output * (inputs - 1) / double(larger(axis.outputs.hint() - 1, 1));
    if (coordinates_ == "tf_half_pixel_for_nn") return (output + 0.5) / scale;
    if (crops()) {
      const double share = outputs == 1 ? 0.5 : output / (outputs - 1);
      return (axis.crop_start + share * (axis.crop_end - axis.crop_start)) * (inputs - 1);
    }
    if (coordinates_ == "pytorch_half_pixel" && axis.outputs.hint() == 1) return 0;
    const double shift = coordinates_ == "half_pixel_symmetric"
                             ? inputs / 2 * (1 - double(axis.outputs.hint()) / outputs)
                             : 0;
    return shift + (output + 0.5) / scale - 0.5;
  }

  double nearest_to(double place, double scale) const {
    if (c_.opset() < 11) return scale < 1 ? std::ceil(place) : std::floor(place);
    if (rounding_ == "floor") return std::floor(place);
    if (rounding_ == "ceil") return std::ceil(place);
    return rounding_ == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  double weight_at(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    const double a = c_.real("cubic_coeff_a", -0.75F);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a
                   : 0;
  }

  /// As many for every place.
  std::vector<Tap> taps_at(const ResizedAxis& axis, double place) const {
    const auto last = double(axis.inputs.hint() - 1);
    if (mode_ == "nearest") return {{std::clamp(nearest_to(place, scale_of(axis)), 0.0, last), 1}};
    const double narrowing = c_.integer("antialias", 0) != 0 ? std::min(scale_of(axis), 1.0) : 1;
    const auto reach = static_cast<Index>(std::ceil((mode_ == "linear" ? 1 : 2) / narrowing));
    constexpr Index most_reach = 2048;
    if (reach > most_reach)
      fail("antialiasing takes ", 2 * reach, " pixels, expected at most ", 2 * most_reach);
    std::vector<Tap> taps;
    double total = 0;
    for (Index i = 1 - reach; i <= reach; ++i) {
      const double input = std::floor(place) + double(i);
      const bool is_excluded = c_.integer("exclude_outside", 0) != 0 && (input < 0 || input > last);
      total += taps.emplace_back(std::clamp(input, 0.0, last),
                                 is_excluded ? 0 : weight_at((input - place) * narrowing))
                   .weight;
    }
    for (Tap& tap : taps) tap.weight /= total;
    return taps;
  }

  Expr resized(const Expr& x, const ResizedAxis& axis) const {
    const Index inputs = axis.inputs.fixed();
    const Index outputs = axis.outputs.fixed();
    if (outputs <= 0 || inputs == 0) return slice(x, axis.axis, 0, outputs);
    constexpr Index most_outputs = 1 << 24;
    if (outputs > most_outputs)
      fail("an axis has ", outputs, " outputs, expected at most 2^24 for this kind");
    std::vector<std::vector<double>> places;
    std::vector<std::vector<double>> weights;
    std::vector<double> is_inside;
    for (Index output = 0; output < outputs; ++output) {
      const double place = place_of(axis, double(output));
      is_inside.push_back(place >= 0 && place <= double(inputs - 1) ? 1 : 0);
      const std::vector<Tap> taps = taps_at(axis, std::isfinite(place) ? place : 0);
      places.resize(taps.size());
      weights.resize(taps.size());
      for (std::size_t i = 0; i < taps.size(); ++i) {
        places[i].push_back(taps[i].input);
        weights[i].push_back(taps[i].weight);
      }
    }
    Ints shape(x.rank() - axis.axis, 1);
    shape[0] = outputs;
    Builder& builder = c_.builder();
    Expr result;
    for (std::size_t i = 0; i < places.size(); ++i) {
      Expr term = take(x, builder.constant(DataType::s64, {outputs}, places[i]), axis.axis);
      if (mode_ != "nearest") term = term * builder.constant(x.type(), hints_of(shape), weights[i]);
      result = result ? result + term : term;
    }
    if (!crops()) return result;
    return where(builder.constant(DataType::boolean, hints_of(shape), is_inside), result,
                 number_like(x, c_.real("extrapolation_value", 0)));
  }

  const Call& c_;
  std::string_view mode_;
  std::string_view coordinates_;
  std::string_view rounding_;
  std::vector<ResizedAxis> axes_;
};

Expr resize(Call& c) { return Resizing(c).result(); }

constexpr Operator resizing_table[] = {
    {"Resize", resize,
     "antialias axes "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
     "align_corners|asymmetric|tf_crop_and_resize|tf_half_pixel_for_nn cubic_coeff_a "
     "exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "mode=nearest|linear|cubic nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil"},
    {"Upsample", resize, "mode=nearest|linear scales"},
};

}  // namespace

Operators resizing_operators() { return resizing_table; }

}  // namespace treadle::onnx
