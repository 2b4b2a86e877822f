// Batch norm and group norm, backward.
#pragma once

#include "ops/norm/arguments.hpp"
#include "ops/norm/channels.hpp"

namespace treadle {

/// One call, planned. With g the preactivation's gradient, one pass sums g and g * (input - mean)
/// over each line, and a second computes the input's gradient.
class ChannelNormGradientCall {
 public:
  ChannelNormGradientCall(const NormSpec& spec, const NormGradients& tensors, int workers);

  static TeamNeeds needs_bound(const NormSpec& spec, const Dims& input, int workers) {
    return Channels::needs_bound(spec, input, buffers, workers);
  }

  const TeamNeeds& needs() const { return channels_.needs(); }
  void run(Worker& worker) const;

 private:
  enum Tensor : std::uint8_t {
    input,
    output_gradient,
    input_gradient,
    preactivation,
    residual_gradient,
    tensor_count
  };
  static constexpr int buffers = 3;

  void prepare(const Channels::Group& group, const Worker& worker) const;
  ChannelGradient gradient_in(const TensorBlock& piece, const ChannelMap& map, bool is_copied,
                              const Worker& worker) const;
  void add_up(const Lines::Tile& tile, const Worker& worker) const;
  void settle(const Channels::Group& group, const Worker& worker) const;
  void differentiate(const Lines::Tile& tile, const Worker& worker) const;
  void add_images(Range channels, const Worker& worker) const;

  NormSpec spec_;
  Bounds bounds_;
  bool is_smooth_;  ///< The activation is one that the kernels do not know.
  bool has_input_gradient_;
  bool has_sums_ = false;
  Tensor copy_ = residual_gradient;  ///< It gets g in the first pass, if it is given.
  bool reads_copy_ = false;          ///< The second pass takes g from there.
  Channels channels_;
  Matrix weight_;
  Matrix bias_;
  Matrix mean_;
  Matrix inverse_deviation_;
  ParameterGradients parameter_gradients_;
};

}  // namespace treadle
