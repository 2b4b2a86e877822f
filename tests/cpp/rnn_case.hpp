// One recurrent layer with all its tensors, and what the reference says that each pass should give.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "linear_case.hpp"
#include "support/rnn_reference.hpp"

namespace treadle::test {

/// These sizes with each cell, and with an LSTM that projects.
std::vector<RnnSpec> every_cell(RnnSpec spec);

template <std::size_t Count>
std::array<Values, Count> values_of(const std::array<Tensor, Count>& tensors) {
  std::array<Values, Count> values;
  std::ranges::transform(tensors, values.begin(), &Tensor::values);
  return values;
}

/// Sequences in one of the three forms.
struct RnnBatch {
  Index steps = 0;
  Index size = 0;
  std::vector<Index> lengths = {};
  std::vector<Index> batch_sizes = {};
  bool single = false;

  /// In any form.
  static RnnBatch random(Random& random, Index steps, Index size);

  Index rows() const;
  Dims sequence_shape(Index features) const;
  Dims state_shape(Index entries, Index features) const;
  RnnReference::Places places() const;
};

/// The factors by which dropout multiplies the input of `layer`, as a ReLU layer with an identity
/// for its weight shows them.
Values dropout_factors(const RnnBatch& batch, Index features, Index layer, float dropout,
                       std::uint64_t seed);

struct RnnCase {
  /// `usual` tensors are all given, dense, and f32 where the spec leaves the choice. `varied` ones
  /// are of random types and strides, and may be missing.
  enum class Tensors : bool { usual, varied };

  RnnCase(Random& random, const RnnSpec& layer, RnnBatch sequences,
          Tensors tensors = Tensors::usual);
  /// Every option at random, with a number of multiply-adds in this range.
  static RnnCase random(Random& random, Index least_work, Index most_work,
                        Tensors tensors = Tensors::varied);

  std::string description() const;

  std::vector<RnnWeights> weight_views() const;
  std::vector<RnnWeightGradients> weight_gradient_views() const;
  RnnExtras extras() const;
  /// Lacks the weights and their gradients.
  RnnGradients gradients() const;

  /// Each runs from the same start every time, and returns all its results, end to end.
  Values forward(Form form, const Context& context = {});
  Values backward(const Context& context = {});

  RnnReference reference() const;
  /// Runs forward, and backward if there is a workspace.
  void expect_right(Form form, const Context& context = {});

  RnnSpec spec;
  RnnSizes sizes;
  RnnBatch batch;
  float dropout = 0;
  std::uint64_t seed = 0;
  bool in_place = false;  ///< The final states start as the initial ones, and stand for them.
  bool accumulate = false;
  GuardedBuffer workspace;
  RnnEntries<Tensor> weights;
  RnnSide<Tensor> inputs;
  RnnSide<Tensor> outputs;
  RnnSide<Tensor> output_gradients;
  RnnSide<Tensor> input_gradients;
  RnnEntries<Tensor> weight_gradients;
  RnnEntries<Values> old_weight_gradients;
};

}  // namespace treadle::test
