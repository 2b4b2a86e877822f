// Recurrent layers in f64, one sequence and one step at a time.
#pragma once

#include <array>
#include <vector>

#include "support/tensor.hpp"
#include "treadle/rnn.hpp"

namespace treadle::test {

/// The tensors of one direction of one layer, in the order of `RnnWeights`.
enum RnnPart : std::uint8_t { input_weight, hidden_weight, input_bias, hidden_bias, projection };
template <class T>
using RnnEntries = std::vector<std::array<T, 5>>;

/// What enters or leaves a pass: the sequences, the hidden states and the cell states.
template <class T>
using RnnSide = std::array<T, 3>;

struct RnnSizes {
  explicit RnnSizes(const RnnSpec& spec);

  Index directions;
  Index entries;
  Index hidden;
  Index width;
  Index sums;
  Index features;  ///< Of the output.
};

/// Empty values count as zeros.
class RnnReference {
 public:
  /// For each sequence, the row of each of its steps.
  using Places = std::vector<std::vector<Index>>;

  /// `masks[k]`, if it is there, multiplies the output of layer k.
  RnnReference(const RnnSpec& spec, Index rows, Places places, RnnEntries<Values> weights,
               std::vector<Values> masks = {});

  RnnSide<Values> forward(RnnSide<Values> given);
  /// Of the last `forward`. Adds to `weight_gradients`.
  RnnSide<Values> backward(RnnSide<Values> given, RnnEntries<Values>& weight_gradients) const;

  /// How near the sum of a ReLU came to zero, where its slope jumps.
  double nearest_kink() const { return nearest_kink_; }

 private:
  struct Step {
    Index row = 0;
    Values input;
    Values previous_hidden;
    Values previous_cell;
    Values hidden_sums = {};
    Values gates = {};
    Values cell = {};
    Values unprojected = {};
  };

  /// As the spec's arithmetic multiplies them.
  Values factors(const Values& values) const;
  Values affine(const Values& weight, const Values& bias, const Values& input, Index outputs) const;
  /// Returns the gradient of the input, and adds to those of the weight and the bias.
  Values undo_affine(const Values& weight, const Values& input, const Values& gradient,
                     Values& weight_gradient, Values& bias_gradient) const;
  Values run_step(Index entry, Step& step);
  /// Takes `hidden` and `cell` one step back, and returns the input's gradient.
  Values undo_step(Index entry, const Step& step, Values& hidden, Values& cell,
                   std::array<Values, 5>& gradients) const;
  void apply_mask(Index layer, Values& values) const;

  RnnSpec spec_;
  RnnSizes sizes_;
  Index rows_;
  Places places_;
  RnnEntries<Values> weights_;
  std::vector<Values> masks_;
  std::vector<std::vector<Step>> steps_;  ///< By the row of their state.
  double nearest_kink_ = 1;
};

/// `count` rows of `size` values, from this one on.
Values rows_of(const Values& values, Index size, Index row, Index count = 1);

}  // namespace treadle::test
