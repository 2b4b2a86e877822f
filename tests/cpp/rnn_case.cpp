#include "rnn_case.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <sstream>
#include <utility>

#include "support/compare.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

template <class Views>
std::vector<Views> views_of(const RnnEntries<Tensor>& entries) {
  std::vector<Views> views;
  for (const auto& [a, b, c, d, e] : entries) {
    views.push_back({a.view(), b.view(), c.view(), d.view(), e.view()});
  }
  return views;
}

void append(Values& joined, std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    const Values values = tensor.values();
    joined.insert(joined.end(), values.begin(), values.end());
  }
}

/// Makes it unwritten, or gives it the values.
void restart(Tensor& tensor, const Values& values = {}) {
  if (!tensor.given()) return;
  tensor.erase();
  if (!values.empty()) tensor.assign(values);
}

Values with_nan_padding(const Values& values, const RnnBatch& batch, Index features) {
  Values result(values.size(), std::nan(""));
  for (const auto& rows : batch.places()) {
    for (const Index row : rows) {
      std::copy_n(values.begin() + row * features, features, result.begin() + row * features);
    }
  }
  return result;
}

Index random_width(Random& random) {
  return random.pick({random.between(1, 8), random.between(9, 70), random.between(9, 70),
                      16 * random.between(1, 6) + random.between(-1, 1), random.between(100, 400)});
}

}  // namespace

std::vector<RnnSpec> every_cell(RnnSpec spec) {
  std::vector<RnnSpec> specs;
  for (const Cell cell : {Cell::gru, Cell::tanh, Cell::relu, Cell::lstm}) {
    spec.cell = cell;
    specs.push_back(spec);
  }
  spec.projection_size = spec.hidden_size * 2 / 3;
  specs.push_back(spec);
  return specs;
}

RnnBatch RnnBatch::random(Random& random, Index steps, Index size) {
  RnnBatch batch{steps, size};
  batch.single = size == 1 && random.one_in(2);
  if (random.one_in(3)) return batch;
  for (Index i = 0; i < size; ++i) {
    batch.lengths.push_back(std::clamp<Index>(random.between(-steps / 8, steps * 3 / 2), 0, steps));
  }
  if (batch.single || random.one_in(2)) return batch;
  for (Index step = 0; step < steps; ++step) {
    const Index running = std::ranges::count_if(batch.lengths, [&](Index n) { return n > step; });
    if (running > 0) batch.batch_sizes.push_back(running);
  }
  if (batch.batch_sizes.empty()) return batch;
  return {std::ssize(batch.batch_sizes), batch.batch_sizes[0], {}, batch.batch_sizes};
}

Index RnnBatch::rows() const {
  return batch_sizes.empty() ? steps * size : std::reduce(batch_sizes.begin(), batch_sizes.end());
}

Dims RnnBatch::sequence_shape(Index features) const {
  return single || !batch_sizes.empty() ? Dims{rows(), features} : Dims{steps, size, features};
}

Dims RnnBatch::state_shape(Index entries, Index features) const {
  return single ? Dims{entries, features} : Dims{entries, size, features};
}

RnnReference::Places RnnBatch::places() const {
  RnnReference::Places result(size);
  for (Index step = 0, row = 0; step < steps; ++step) {
    for (Index i = 0; i < (batch_sizes.empty() ? size : batch_sizes[step]); ++i, ++row) {
      if (lengths.empty() || step < lengths[i]) result[i].push_back(row);
    }
  }
  return result;
}

Values dropout_factors(const RnnBatch& batch, Index features, Index layer, float dropout,
                       std::uint64_t seed) {
  const Tensor zeros = Tensor({features, features}).fill(0);
  const Tensor ones = Tensor({features}).fill(1);
  const Tensor identity = Tensor({features, features}).fill(0);
  identity.viewed_as({features}, {features + 1}).fill(1);
  std::vector<RnnWeights> weights(layer, {zeros.view(), zeros.view(), ones.view()});
  weights.push_back({identity.view(), zeros.view()});
  const Tensor input = Tensor(batch.sequence_shape(features)).fill(0);
  const Tensor output(input.shape());
  Rnn({.cell = Cell::relu, .input_size = features, .hidden_size = features, .layers = layer + 1})
      .forward(input.view(), weights, output.view(), {},
               {.lengths = batch.lengths,
                .batch_sizes = batch.batch_sizes,
                .dropout = dropout,
                .seed = seed});
  return output.values();
}

RnnCase::RnnCase(Random& random, const RnnSpec& layer, RnnBatch sequences, Tensors tensors)
    : spec(layer),
      sizes(layer),
      batch(std::move(sequences)),
      workspace(nan_buffer(Rnn(spec).workspace_bytes(batch.rows()), random.edge())) {
  const bool varied = tensors == Tensors::varied;
  const auto any_type = [&] { return varied ? random.type() : DataType::f32; };
  const auto is_given = [&] { return !varied || !random.one_in(4); };
  const auto blank = [&](const Dims& shape, DataType type) {
    return varied ? random.output(shape, type) : Tensor(shape, type);
  };
  const auto filled = [&](const Dims& shape, DataType type, double deviation = 1) {
    return blank(shape, type).assign(random.values(element_count(shape), deviation));
  };
  const auto optional_input = [&](const Dims& shape, double deviation = 1) {
    if (!is_given()) return Tensor();
    return varied ? random.input(shape, any_type(), deviation)
                  : filled(shape, DataType::f32, deviation);
  };
  const auto optional_output = [&](const Dims& shape) {
    return is_given() ? blank(shape, any_type()) : Tensor();
  };
  const auto sequence = [&](Index features) {
    const Dims shape = batch.sequence_shape(features);
    if (varied && batch.lengths.empty()) return random.input(shape, any_type());
    return blank(shape, any_type())
        .assign(with_nan_padding(random.values(element_count(shape)), batch, features));
  };

  inputs[0] = sequence(spec.input_size);
  outputs[0] = blank(batch.sequence_shape(sizes.features), spec.output_type);
  if (is_given()) output_gradients[0] = sequence(sizes.features);
  input_gradients[0] = optional_output(inputs[0].shape());
  in_place = varied && random.one_in(4);
  for (int i = 1; i <= (spec.cell == Cell::lstm ? 2 : 1); ++i) {
    const Dims shape = batch.state_shape(sizes.entries, i == 1 ? sizes.width : sizes.hidden);
    inputs[i] = in_place ? filled(shape, any_type(), 0.5) : optional_input(shape, 0.5);
    outputs[i] = in_place ? blank(shape, inputs[i].type()) : optional_output(shape);
    output_gradients[i] = optional_input(shape);
    input_gradients[i] = optional_output(shape);
  }

  // Rounding would carry a ReLU's sum across zero, so there the bias decides its sign.
  const bool avoids_kinks = spec.cell == Cell::relu && rounding_in(spec.math) != DataType::f32;
  const bool has_weight_gradients = is_given();
  accumulate = varied && random.one_in(3);
  for (Index entry = 0; entry < sizes.entries; ++entry) {
    const std::array<Dims, 5> shapes{
        {{sizes.sums, entry < sizes.directions ? spec.input_size : sizes.features},
         {sizes.sums, sizes.width},
         {sizes.sums},
         {sizes.sums},
         {spec.projection_size, sizes.hidden}}};
    auto& parts = weights.emplace_back();
    if (has_weight_gradients) {
      weight_gradients.emplace_back();
      old_weight_gradients.emplace_back();
    }
    for (int part = 0; part < (spec.projection_size > 0 ? 5 : 4); ++part) {
      const Dims& shape = shapes[part];
      // A recurrent gain under 1 keeps rounding errors from growing step by step.
      const double gain = (part == hidden_weight ? 0.5 : 1) * (avoids_kinks ? 0.1 : 1);
      parts[part] = shape.rank() == 1 ? optional_input(shape, 0.3 * gain)
                                      : filled(shape, spec.weight_type, gain / root(shape[1] + 2));
      if (!has_weight_gradients) continue;
      const Tensor& gradient = weight_gradients[entry][part] = optional_output(shape);
      if (!accumulate || !gradient.given()) continue;
      old_weight_gradients[entry][part] =
          rounded(random.values(element_count(shape)), gradient.type());
    }
    if (avoids_kinks) {
      Values signs(sizes.sums);
      for (double& sign : signs) sign = random.pick({-1, 1, 1});
      parts[input_bias] = blank({sizes.sums}, any_type()).assign(signs);
    }
  }

  // The reference cannot know which factors fast-math rounds, so these are rounded already.
  if (!may_round(spec.math)) return;
  inputs[0].assign(factor(inputs[0], Math::bf16));
  for (auto& parts : weights) {
    for (Tensor& part : parts) {
      if (part.given()) part.assign(factor(part, Math::bf16));
    }
  }
}

RnnCase RnnCase::random(Random& random, Index least_work, Index most_work, Tensors tensors) {
  const Cell cell = random.pick({Cell::lstm, Cell::lstm, Cell::gru, Cell::tanh, Cell::relu});
  while (true) {
    const RnnSpec spec{
        .cell = cell,
        .input_size = random.one_in(60) ? 0 : random_width(random),
        .hidden_size = random_width(random),
        .projection_size = cell == Cell::lstm && random.one_in(2) ? random_width(random) : 0,
        .layers = random.pick({1, 1, 2, 3, 4}),
        .bidirectional = random.one_in(2),
        .weight_type = random.type(),
        .math = random.math(),
        .output_type = random.type()};
    const auto count = [&](Index most) {
      if (random.one_in(60)) return Index{0};
      return random.pick({Index{1}, random.between(2, 5), random.between(2, 20),
                          random.between(2, 20), random.between(20, most)});
    };
    const Index steps = count(150);
    const Index size = count(110);
    const RnnSizes sizes(spec);
    const Index depth = std::max(spec.input_size, sizes.features) + sizes.width;
    const Index weights =
        sizes.entries * (sizes.sums * depth + sizes.hidden * spec.projection_size);
    // The reference's functions, and the filling of tensors, cost as much as this many products.
    const Index overhead = sizes.entries * (sizes.sums + 8) * 32 * steps * size + 16 * weights;
    const Index work = weights * steps * size;
    if (work < least_work || work + overhead > most_work) continue;
    RnnCase layer(random, spec, RnnBatch::random(random, steps, size), tensors);
    if (tensors == Tensors::varied && random.one_in(3)) {
      layer.dropout = 0.25F;
      layer.seed = random.between(0, Index{1} << 62);
    }
    return layer;
  }
}

std::string RnnCase::description() const {
  std::ostringstream text;
  text << "cell " << static_cast<int>(spec.cell) << ", hidden " << sizes.hidden << ", projection "
       << spec.projection_size << ", layers " << spec.layers << ", directions " << sizes.directions
       << ", math " << static_cast<int>(spec.math) << ", input " << describe(inputs[0])
       << ", hidden weight " << describe(weights[0][hidden_weight]) << ", lengths "
       << testing::PrintToString(batch.lengths) << ", batch sizes "
       << testing::PrintToString(batch.batch_sizes) << ", dropout " << dropout
       << (in_place ? ", in place" : "") << (accumulate ? ", accumulating" : "");
  return text.str();
}

std::vector<RnnWeights> RnnCase::weight_views() const { return views_of<RnnWeights>(weights); }

std::vector<RnnWeightGradients> RnnCase::weight_gradient_views() const {
  return views_of<RnnWeightGradients>(weight_gradients);
}

RnnExtras RnnCase::extras() const {
  const RnnSide<Tensor>& initial = in_place ? outputs : inputs;
  return {.initial_hidden = initial[1].view(),
          .initial_cell = initial[2].view(),
          .final_hidden = outputs[1].view(),
          .final_cell = outputs[2].view(),
          .lengths = batch.lengths,
          .batch_sizes = batch.batch_sizes,
          .dropout = dropout,
          .seed = seed,
          .workspace = workspace.bytes()};
}

RnnGradients RnnCase::gradients() const {
  return {.workspace = workspace.bytes(),
          .lengths = batch.lengths,
          .batch_sizes = batch.batch_sizes,
          .output_gradient = output_gradients[0].view(),
          .final_hidden_gradient = output_gradients[1].view(),
          .final_cell_gradient = output_gradients[2].view(),
          .input_gradient = input_gradients[0].view(),
          .initial_hidden_gradient = input_gradients[1].view(),
          .initial_cell_gradient = input_gradients[2].view(),
          .accumulate = accumulate};
}

Values RnnCase::forward(Form form, const Context& context) {
  for (int i = 0; i < 3; ++i)
    restart(outputs[i], in_place && i > 0 ? inputs[i].values() : Values());
  std::ranges::fill(workspace.bytes(), std::byte{0xff});
  const Rnn rnn(spec);
  if (form == Form::plain) {
    rnn.forward(inputs[0].view(), weight_views(), outputs[0].view(), context, extras());
  } else {
    const GuardedBuffer memory = nan_buffer(rnn.packed_bytes());
    const PackedWeights packed = rnn.pack_into(
        memory.bytes(), weight_views(), {.executor = context.executor, .threads = context.threads});
    rnn.forward(inputs[0].view(), packed, outputs[0].view(), context, extras());
  }
  Values joined;
  append(joined, outputs);
  return joined;
}

Values RnnCase::backward(const Context& context) {
  for (Tensor& gradient : input_gradients) restart(gradient);
  for (std::size_t entry = 0; entry < weight_gradients.size(); ++entry) {
    for (int part = 0; part < 5; ++part) {
      restart(weight_gradients[entry][part], old_weight_gradients[entry][part]);
    }
  }
  const auto views = weight_views();
  const auto gradient_views = weight_gradient_views();
  RnnGradients tensors = gradients();
  tensors.weights = views;
  tensors.weight_gradients = gradient_views;
  Rnn(spec).backward(tensors, context);
  Values joined;
  append(joined, input_gradients);
  for (const auto& parts : weight_gradients) append(joined, parts);
  return joined;
}

RnnReference RnnCase::reference() const {
  RnnEntries<Values> values;
  for (const auto& parts : weights) {
    auto& entry = values.emplace_back(values_of(parts));
    for (const RnnPart part : {input_weight, hidden_weight, projection}) {
      entry[part] = factor(parts[part], spec.math);
    }
  }
  std::vector<Values> masks;
  for (Index layer = 1; dropout > 0 && layer < spec.layers; ++layer) {
    masks.push_back(dropout_factors(batch, sizes.features, layer, dropout, seed));
  }
  return {spec, batch.rows(), batch.places(), values, masks};
}

void RnnCase::expect_right(Form form, const Context& context) {
  SCOPED_TRACE(description() + (form == Form::packed ? ", packed" : ", plain"));
  const DataType rounding = rounding_in(spec.math);
  const auto expect = [&](const std::string& name, const Tensor& result, const Values& expected,
                          Index terms = 1) {
    // All the values of a few units may cancel, however many steps they have.
    const bool tiny = expected.size() < 32 || sizes.hidden < 4 || sizes.width < 4;
    // A gradient that starts near 1 may vanish on its way, down to where f32 underflows.
    constexpr double vanished = 1e-3;
    expect_result(name.c_str(), result, expected, rounding, tiny ? root(terms) : vanished);
  };
  RnnReference exact = reference();
  forward(form, context);
  RnnSide<Values> expected =
      exact.forward({factor(inputs[0], spec.math), inputs[1].values(), inputs[2].values()});
  const std::array<std::string, 3> names = {"sequences", "hidden states", "cell states"};
  for (int i = 0; i < 3; ++i) expect("new " + names[i], outputs[i], expected[i]);
  if (workspace.bytes().empty()) return;

  backward(context);
  // Rounding may put such a sum on either side, and both slopes are then right.
  if (exact.nearest_kink() < 3e-7) return;
  RnnEntries<Values> sums = old_weight_gradients;
  expected = exact.backward(values_of(output_gradients), sums);
  for (int i = 0; i < 3; ++i) expect("gradient of " + names[i], input_gradients[i], expected[i]);
  for (std::size_t entry = 0; entry < weight_gradients.size(); ++entry) {
    for (int part = 0; part < 5; ++part) {
      expect("gradient " + std::to_string(part) + " of entry " + std::to_string(entry),
             weight_gradients[entry][part], sums[entry][part], batch.rows());
    }
  }
}

}  // namespace treadle::test
