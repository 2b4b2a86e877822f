// The calls of the nodes whose public operators would fork by themselves.
#pragma once

#include <vector>

#include "graph/step.hpp"
#include "ops/conv/correlator.hpp"
#include "ops/rnn/forward_call.hpp"

namespace treadle::graph {

/// One product, or several in one phase.
class LinearCall {
 public:
  LinearCall(std::span<const LinearOp> parts, const Operands& operands);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return parts_[0].plan.kernel->name; }
  void run(Worker& worker) const;

 private:
  struct Part {
    Product product;
    ProductPlan plan;
  };

  std::vector<Part> parts_;
  Index tiles_ = 0;
  TeamNeeds needs_;
};

class ConvCall {
 public:
  ConvCall(const ConvOp& op, const Conv& conv, const Operands& operands);

  const TeamNeeds& needs() const { return call_.needs(); }
  std::string kernel() const { return join(call_.algorithm(), " ", call_.kernel()); }
  void run(Worker& worker) const { call_.run(worker); }

 private:
  Filter filter_;
  Correlator::Call call_;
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

class PoolCall {
 public:
  PoolCall(const Pool& pool, const Operands& operands);

  const TeamNeeds& needs() const { return plan_.needs(); }
  void run(Worker& worker) const { plan_.run(worker, input_, output_); }

 private:
  Image input_;
  Sink output_;
  Pool::Plan plan_;
};

}  // namespace treadle::graph
