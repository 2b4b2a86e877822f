// Batch norm and group norm, forward.
#pragma once

#include "ops/norm/arguments.hpp"
#include "ops/norm/channels.hpp"

namespace treadle {

/// One call, planned. It reads the input twice: for each line's moments, and for the output.
class ChannelNormCall {
 public:
  ChannelNormCall(const NormSpec& spec, const NormTensors& tensors, int workers);

  static TeamNeeds needs_bound(const NormSpec& spec, const Dims& input, int workers) {
    return Channels::needs_bound(spec, input, buffers, workers);
  }

  const TeamNeeds& needs() const { return channels_.needs(); }
  void run(Worker& worker) const;

 private:
  enum Tensor : std::uint8_t { input, output, residual, preactivation, tensor_count };
  static constexpr int buffers = 2;

  struct Statistics {
    double mean;
    double variance;
  };

  void measure(const Lines::Tile& tile, const Worker& worker) const;
  Statistics statistics_of(const Channels::Group& group, const Worker& worker) const;
  void update_running(Index channel, const Statistics& statistics) const;
  void settle(const Channels::Group& group, const Worker& worker) const;
  void normalize(const Lines::Tile& tile, const Worker& worker) const;

  NormSpec spec_;
  bool rounds_mean_;
  bool has_epilogue_;  ///< The kernel cannot finish the output in its registers.
  bool has_outputs_;   ///< Beside the statistics.
  Channels channels_;
  double part_shares_[Lines::enough_tiles] = {};  ///< Of a group's elements, for each line.
  Matrix weight_;
  Matrix bias_;
  Matrix mean_;
  Matrix inverse_deviation_;
  Matrix running_mean_;
  Matrix running_variance_;
  Matrix new_running_mean_;
  Matrix new_running_variance_;
};

}  // namespace treadle
