#include "treadle/rnn.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "platform/pages.hpp"
#include "rnn_weights.hpp"

namespace treadle::python {
namespace {

struct PackedRnn {
  Rnn rnn;
  PackedWeights weights;
};

/// The shapes of a call's tensors, from any of its sequences. With `one_step`, as in a cell, the
/// tensors lack the leading axis of steps or of layers, which `view` adds.
class Shapes {
 public:
  Shapes(const RnnSpec& spec, const Array& sequence, const std::vector<Index>& batch_sizes,
         bool one_step)
      : spec_(spec), sequence_(sequence.view().shape), one_step_(one_step) {
    const Index entries = spec.layers * directions();
    if (one_step) {
      state_ = sequence_;
    } else if (!batch_sizes.empty()) {
      // A count that is out of range is for the operator to refuse, and must not be allocated.
      state_ = {entries, std::max<Index>(0, std::min(batch_sizes[0], sequence_[0])), 0};
    } else {
      state_ = sequence_.rank() == 3 ? Dims{entries, sequence_[1], 0} : Dims{entries, 0};
    }
  }

  Dims input() const { return with_features(sequence_, spec_.input_size); }
  Dims output() const { return with_features(sequence_, directions() * width()); }
  Dims hidden() const { return with_features(state_, width()); }
  Dims cell() const { return with_features(state_, spec_.hidden_size); }

  Index rows() const {
    Index count = 1;
    for (int axis = 0; axis + 1 < sequence_.rank(); ++axis) count *= sequence_[axis];
    return count;
  }

  TensorView view(const Array& array) const {
    const TensorView& own = array.view();
    if (!one_step_ || !own.given()) return own;
    return {own.data, own.type, after_one(own.shape), after_one(own.strides)};
  }

 private:
  static Dims after_one(const Dims& values) {
    std::array<Index, Dims::max_rank + 1> longer{1};
    std::ranges::copy(values, longer.begin() + 1);
    return Dims(std::span(longer).first(values.rank() + 1));
  }

  Index directions() const { return spec_.bidirectional ? 2 : 1; }
  Index width() const {
    return spec_.projection_size > 0 ? spec_.projection_size : spec_.hidden_size;
  }

  RnnSpec spec_;
  Dims sequence_;
  Dims state_;
  bool one_step_;
};

/// What most calls do without. It comes as None, or as a tuple in this order.
struct Extras {
  explicit Extras(nb::handle given) {
    if (given.is_none()) return;
    std::tie(lengths, batch_sizes, dropout, seed) =
        nb::cast<std::tuple<std::vector<Index>, std::vector<Index>, float, std::uint64_t>>(given);
  }

  std::vector<Index> lengths;
  std::vector<Index> batch_sizes;
  float dropout = 0;
  std::uint64_t seed = 0;
};

/// From this size on, malloc maps new memory for each block, so each training step faults the whole
/// workspace in again.
void advise_if_mapped(std::span<std::byte> workspace) {
  constexpr std::size_t least_bytes = std::size_t{32} << 20;
  if (workspace.size() >= least_bytes) advise_huge_pages(workspace);
}

void append_given(nb::list& results, const nb::object& result) {
  if (!result.is_none()) results.append(result);
}

/// The tensors of a forward pass, other than its weights. `inputs` are the input and both initial
/// states. `targets` are the output, both final states and the workspace.
class ForwardArrays {
 public:
  ForwardArrays(const RnnSpec& spec, const nb::tuple& inputs, const nb::tuple& targets,
                bool one_step, nb::handle extras)
      : extras_(extras),
        input_(Array::input(inputs[0], "input")),
        hidden_(Array::input(inputs[1], "initial_hidden")),
        cell_(Array::input(inputs[2], "initial_cell")),
        shapes_(spec, input_, extras_.batch_sizes, one_step),
        output_(Array::output(targets[0], "out", shapes_.output())),
        final_hidden_(Array::output(targets[1], "final_hidden", shapes_.hidden())),
        final_cell_(Array::output(targets[2], "final_cell", shapes_.cell())),
        workspace_target_(targets[3]) {}

  const Dims& input_shape() const { return input_.view().shape; }
  DataType output_type() const { return output_.view().type; }

  bool mixes_types() const {
    return std::ranges::any_of(std::array{&input_, &hidden_, &cell_}, [&](const Array* array) {
      return array->view().given() && array->view().type != output_type();
    });
  }

  /// Returns what was written, for each target that is not None.
  template <class AnyWeights>
  nb::list forward(std::string_view name, const Rnn& rnn, const AnyWeights& weights,
                   nb::handle threads) const {
    const auto size = [&] { return static_cast<Index>(rnn.workspace_bytes(shapes_.rows())); };
    const Bytes workspace(
        workspace_target_.is_none() ? nb::none() : allocate(workspace_target_, {size()}),
        "workspace");
    run(name, threads, [&](const Context& context) {
      advise_if_mapped(workspace.span());
      rnn.forward(shapes_.view(input_), weights, shapes_.view(output_), context,
                  {.initial_hidden = shapes_.view(hidden_),
                   .initial_cell = shapes_.view(cell_),
                   .final_hidden = shapes_.view(final_hidden_),
                   .final_cell = shapes_.view(final_cell_),
                   .lengths = extras_.lengths,
                   .batch_sizes = extras_.batch_sizes,
                   .dropout = extras_.dropout,
                   .seed = extras_.seed,
                   .workspace = workspace.span()});
    });
    nb::list results;
    for (const Array* array : {&output_, &final_hidden_, &final_cell_}) {
      append_given(results, array->object());
    }
    append_given(results, workspace.object());
    return results;
  }

 private:
  Extras extras_;
  Array input_;
  Array hidden_;
  Array cell_;
  Shapes shapes_;
  Array output_;
  Array final_hidden_;
  Array final_cell_;
  nb::object workspace_target_;
};

nb::list rnn(const nb::tuple& inputs, nb::handle weights, const RnnLayout& layout, Math math,
             const nb::tuple& targets, bool one_step, nb::handle extras, nb::handle threads) {
  const RnnWeightArrays plain(weights, layout);
  const ForwardArrays arrays(plain.spec(math, DataType::f32), inputs, targets, one_step, extras);
  return arrays.forward("rnn", Rnn(plain.spec(math, arrays.output_type())), plain.views(), threads);
}

PackedRnn pack_rnn(nb::handle weights, const RnnLayout& layout, Math math, DataType output_type,
                   nb::handle quantize, nb::handle threads) {
  const RnnWeightArrays plain(weights, layout);
  RnnSpec spec = plain.spec(math, output_type);
  spec.quantize = parse_quantize(quantize);
  PackedRnn packed{.rnn = Rnn(spec), .weights = {}};
  run("pack_rnn", threads,
      [&](const Context& context) { packed.weights = packed.rnn.pack(plain.views(), context); });
  return packed;
}

nb::list packed_rnn(const nb::tuple& inputs, const PackedRnn& packed, const nb::tuple& targets,
                    bool one_step, nb::handle extras, nb::handle threads) {
  return ForwardArrays(packed.rnn.spec(), inputs, targets, one_step, extras)
      .forward("packed_rnn", packed.rnn, packed.weights, threads);
}

/// The input and both initial states, if a module's arguments are plain tensors.
std::optional<nb::tuple> plain_inputs(nb::handle input, nb::handle state, bool is_lstm) {
  if (!is_plain_tensor(input)) return {};
  if (state.is_none() || (!is_lstm && is_plain_tensor(state))) {
    return nb::make_tuple(input, state, nb::none());
  }
  const bool is_sequence = nb::isinstance<nb::tuple>(state) || nb::isinstance<nb::list>(state);
  if (!is_lstm || !is_sequence) return {};
  const nb::tuple pair(state);
  if (pair.size() != 2 || !is_plain_tensor(pair[0]) || !is_plain_tensor(pair[1])) return {};
  return nb::make_tuple(input, pair[0], pair[1]);
}

/// A frozen module's call, which is time first. `arguments` are its input and its state. The result
/// is the module's own, or None if they are not plain tensors of its type, or the input is empty.
template <bool OneStep>
nb::object frozen_rnn(const nb::tuple& arguments, const PackedRnn& packed, nb::handle allocator,
                      nb::handle threads) {
  const bool is_lstm = packed.rnn.spec().cell == Cell::lstm;
  const std::optional inputs = plain_inputs(arguments[0], arguments[1], is_lstm);
  if (!inputs) return nb::none();
  const nb::handle none = Py_None;
  const nb::tuple targets =
      nb::make_tuple(allocator, OneStep ? none : allocator, is_lstm ? allocator : none, none);
  const ForwardArrays arrays(packed.rnn.spec(), *inputs, targets, OneStep, none);
  const Dims& shape = arrays.input_shape();
  if (arrays.mixes_types() || std::ranges::find(shape, 0) != shape.end()) return nb::none();

  const nb::list results = arrays.forward("packed_rnn", packed.rnn, packed.weights, threads);
  if (results.size() == 1) return results[0];
  if (results.size() == 2) return nb::tuple(results);
  return nb::make_tuple(results[0], nb::make_tuple(results[1], results[2]));
}

/// `gradients` are those of the output and both final states. `targets` are those of the input,
/// both initial states and each weight. `sequence` is any array with the input's leading axes.
/// Returns what was written, for each target that is not None.
nb::list rnn_backward(const nb::tuple& gradients, nb::handle sequence, nb::handle workspace,
                      nb::handle weights, const RnnLayout& layout, Math math, DataType output_type,
                      const nb::tuple& targets, bool one_step, nb::handle extras,
                      nb::handle threads) {
  const Extras given(extras);
  const Bytes saved(nb::borrow(workspace), "workspace");
  const RnnWeightArrays plain(weights, layout);
  const Rnn rnn(plain.spec(math, output_type));
  const Array of_output = Array::input(gradients[0], "output_gradient");
  const Array of_final_hidden = Array::input(gradients[1], "final_hidden_gradient");
  const Array of_final_cell = Array::input(gradients[2], "final_cell_gradient");
  const Shapes shapes(rnn.spec(), Array::stored(sequence, "input"), given.batch_sizes, one_step);

  std::vector<Array> written;
  written.push_back(Array::output(targets[0], "input_gradient", shapes.input()));
  written.push_back(Array::output(targets[1], "initial_hidden_gradient", shapes.hidden()));
  written.push_back(Array::output(targets[2], "initial_cell_gradient", shapes.cell()));
  for (const Array& weight : plain.arrays()) {
    written.push_back(
        Array::output(targets[written.size()], "a weight's gradient", weight.view().shape));
  }
  const auto of_weights = plain.grouped<void>(std::span(written).subspan(3));
  run("rnn_backward", threads, [&](const Context& context) {
    rnn.backward({.workspace = saved.span(),
                  .weights = plain.views(),
                  .lengths = given.lengths,
                  .batch_sizes = given.batch_sizes,
                  .output_gradient = shapes.view(of_output),
                  .final_hidden_gradient = shapes.view(of_final_hidden),
                  .final_cell_gradient = shapes.view(of_final_cell),
                  .input_gradient = shapes.view(written[0]),
                  .initial_hidden_gradient = shapes.view(written[1]),
                  .initial_cell_gradient = shapes.view(written[2]),
                  .weight_gradients = of_weights},
                 context);
  });
  nb::list results;
  for (const Array& array : written) append_given(results, array.object());
  return results;
}

/// From sizes alone, for tensors that have no memory.
std::size_t rnn_workspace_bytes(std::string_view cell, Index input_size, Index hidden_size,
                                Index projection_size, Index layers, bool bidirectional,
                                Index rows) {
  return Rnn({.cell = parse_cell(cell).cell,
              .input_size = input_size,
              .hidden_size = hidden_size,
              .projection_size = projection_size,
              .layers = layers,
              .bidirectional = bidirectional})
      .workspace_bytes(rows);
}

}  // namespace

void bind_rnn(nb::module_& module) {
  nb::class_<PackedRnn>(module, "PackedRnn", "A recurrent layer's weights, made by `pack_rnn`.")
      .def_prop_ro("nbytes", [](const PackedRnn& self) { return self.weights.bytes().size(); })
      .def_prop_ro("quantized", [](const PackedRnn& self) { return self.rnn.is_quantized(); })
      .def_prop_ro("_output_type",
                   [](const PackedRnn& self) { return self.rnn.spec().output_type; })
      .def_prop_ro("_is_lstm",
                   [](const PackedRnn& self) { return self.rnn.spec().cell == Cell::lstm; });
  define(module, "rnn", &rnn);
  define(module, "pack_rnn", &pack_rnn);
  define(module, "packed_rnn", &packed_rnn);
  define(module, "frozen_rnn", &frozen_rnn<false>);
  define(module, "frozen_cell", &frozen_rnn<true>);
  define(module, "rnn_backward", &rnn_backward);
  define(module, "rnn_workspace_bytes", &rnn_workspace_bytes);
}

}  // namespace treadle::python
