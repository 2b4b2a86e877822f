#pragma once

#include <array>
#include <optional>

#include "ops/elementwise/chain.hpp"
#include "ops/rearrange/copy.hpp"
#include "treadle/elementwise.hpp"

namespace treadle {

/// Either pass of an Elementwise, as a short chain, or as a copy if it computes nothing.
class ElementwiseCall {
 public:
  /// Forwards.
  ElementwiseCall(const ElementwiseSpec& spec, const ConstTensorView& input,
                  const ElementwiseExtras& extras, const TensorView& output, int workers);
  /// Backwards.
  ElementwiseCall(const ElementwiseSpec& spec, const ConstTensorView& output_gradient,
                  const ConstTensorView& input, const ElementwiseExtras& extras,
                  const TensorView& input_gradient, int workers);
  /// The chain points into it.
  ElementwiseCall(const ElementwiseCall&) = delete;
  ElementwiseCall& operator=(const ElementwiseCall&) = delete;

  const TeamNeeds& needs() const { return chain_ ? chain_->needs() : copy_.value().needs(); }
  void run(Worker& worker) const { chain_ ? chain_->run(worker) : copy_.value().run(worker); }

 private:
  /// Takes the result so far as its first argument, and a tensor as any second.
  struct Link {
    Function function;
    const ConstTensorView* second;
    bool is_needed;
  };
  static constexpr int most_links = 4;

  void plan(const Activation& activation, const ConstTensorView& first,
            std::initializer_list<Link> links, const TensorView& result, int workers);

  std::optional<SeededMask> mask_;
  std::array<Instruction, most_links> instructions_;
  std::optional<ChainCall> chain_;
  std::optional<CopyCall> copy_;
};

}  // namespace treadle
