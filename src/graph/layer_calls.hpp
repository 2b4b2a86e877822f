// The calls of the nodes whose public operators would fork by themselves.
#pragma once

#include <vector>

#include "graph/step.hpp"
#include "ops/conv/bands.hpp"
#include "ops/conv/weight_gradient.hpp"
#include "ops/rnn/forward_call.hpp"

namespace treadle::graph {

/// Of one part of a node, checked. Parts that outnumber the outputs share the last.
Product product_of(const LinearOp& op, std::size_t part, const Operands& operands);

/// One product, or several in one phase.
class LinearCall {
 public:
  LinearCall(std::span<const LinearOp> parts, const Operands& operands);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return parts_[0].plan.kernel->name; }
  PrefetchRange first_weights(const Worker& worker) const;
  void run(Worker& worker) const;

 private:
  struct Part {
    Product product;
    ProductPlan plan;
  };

  /// Turns a tile of the phase into one of the part that it returns.
  const Part& part_of(Index& tile) const;

  std::vector<Part> parts_;
  Index tiles_ = 0;
  TeamNeeds needs_;
};

class ConvCall {
 public:
  ConvCall(const ConvOp& op, const Conv& conv, const Operands& operands);

  const TeamNeeds& needs() const { return call_.needs(); }
  std::string kernel() const { return join(call_.algorithm(), " ", call_.kernel()); }
  PrefetchRange first_weights(const Worker& worker) const { return call_.first_weights(worker); }
  void run(Worker& worker) const { call_.run(worker); }
  const Correlator::Call& plan() const { return call_; }

 private:
  Filter filter_;
  Correlator::Call call_;
};

/// Band by band where that pays, and else one convolution after another.
class SeparableCall {
 public:
  SeparableCall(const SeparableConvs& op, const Operands& operands);

  TeamNeeds needs() const;
  const char* kernel() const { return bands_ ? "bands" : "pointwise, depthwise"; }
  PrefetchRange first_weights(const Worker& worker) const {
    return calls_[0] ? calls_[0]->first_weights(worker) : PrefetchRange{};
  }
  void run(Worker& worker) const;

 private:
  std::array<std::optional<ConvCall>, 3> calls_;  ///< The first may be missing.
  std::optional<Bands> bands_;
};

class ConvWeightGradientCall {
 public:
  ConvWeightGradientCall(const Conv& conv, const Operands& operands);

  const TeamNeeds& needs() const { return call_.needs(); }
  std::string kernel() const { return join(call_.algorithm(), " ", call_.kernel()); }
  void run(Worker& worker) const { call_.run(worker, gathered_, scattered_, gradient_, false); }

 private:
  /// The input and the output's gradient, or the reverse for a transposed layer.
  Source gathered_;
  Source scattered_;
  Filter gradient_;
  WeightGradient call_;
};

class RnnCall {
 public:
  RnnCall(const RnnOp& op, const Rnn& rnn, const Operands& operands);

  const TeamNeeds& needs() const { return call_.scratch.needs; }
  const char* kernel() const { return call_.model.hidden_layer.kernel().name; }
  void run(Worker& worker) const { call_.run(worker, as_bytes(tables_.data())); }

 private:
  std::vector<RnnWeights> weights_;
  RnnExtras extras_;
  RnnForwardCall call_;
  std::vector<Index> tables_;
};

}  // namespace treadle::graph
