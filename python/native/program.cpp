// A compiled graph's whole call, from PyTorch's tensors to new ones, with no Python in between.
#include "graph/program.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "array.hpp"
#include "base/fail.hpp"
#include "base/types.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "frozen.hpp"
#include "graph/builder.hpp"
#include "graph/kept_run.hpp"
#include "growing.hpp"
#include "numbers.hpp"
#include "platform/pages.hpp"
#include "signals.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

using graph::Recipe;

/// What the caller supplies, which is the same for all programs.
struct Host {
  nb::dict entries;   ///< Of the registry of packed weights.
  nb::object mode;    ///< mode(math, key, quantizes) is a recipe's mode in the registry.
  nb::object packed;  ///< packed(pack, tensors, mode) packs through the registry, or raises.
  nb::object align;   ///< align(tensor) moves a weight to an aligned address.
  TensorMakers makers;
};

/// For an output that is a cache: the place of the input that it continues, unless it starts the
/// cache, and whether it grows that or overwrites it.
using Continuation = std::optional<std::pair<std::optional<std::size_t>, bool>>;

/// A dense cache is PyTorch's work, as in beam search, and would be replaced before it could grow.
bool has_gaps(const ConstTensorView& cache) {
  return cache.strides[1] > cache.shape[2] * cache.shape[3];
}

/// A call's arguments are the graph's inputs, but for its constants, and then its symbols.
class BoundProgram {
 public:
  /// It finishes the builder. Each output has its `strides` and one of PyTorch's `dtypes`.
  /// `lasting` tells which inputs are the model's own tensors.
  BoundProgram(graph::Builder& builder, const graph::Exprs& outputs,
               const std::vector<Numbers>& strides, nb::tuple dtypes, std::vector<bool> lasting,
               std::vector<Continuation> continuations, Host host)
      : BoundProgram(builder.finish(outputs), std::move(dtypes), std::move(lasting),
                     std::move(host)) {
    continuations_ = std::move(continuations);
    for (const Numbers& each : strides) strides_.push_back(numbered<graph::Size>(each));
  }

  nb::list execute(const nb::tuple& given, nb::handle threads) const {
    const Call call = prepare(given, threads);
    // A call on another thread finds none, and makes its own.
    std::shared_ptr<LastRun> last = std::move(last_run_);
    if (!last || !call.lookup || last->lookup != call.lookup)
      last = std::make_shared<LastRun>(call.lookup);
    run("program", threads, [&](const Context& context) {
      program_.run(call.arguments(), context, {check_signals}, &last->steps);
    });
    last_run_ = std::move(last);
    return call.results;
  }

  /// The outputs, the steps, and the bytes of each packed weight by its address.
  nb::tuple profile(const nb::tuple& given, nb::handle threads) const {
    const Call call = prepare(given, threads);
    std::vector<StepTime> times;
    run("program", threads, [&](const Context& context) {
      times = program_.profile(call.arguments(), context, {check_signals});
    });
    nb::list steps;
    for (const StepTime& time : times) {
      steps.append(nb::make_tuple(time.label, time.operation, time.kernel, as_tuple(time.shape),
                                  time.seconds));
    }
    const nb::dict packed;
    for (const PackedWeights& weights : call.packed) {
      const auto address = reinterpret_cast<std::uintptr_t>(weights.bytes().data());
      packed[nb::int_(address)] = weights.bytes().size();
    }
    return nb::make_tuple(call.results, steps, packed);
  }

 private:
  BoundProgram(graph::Builder::Result built, nb::tuple dtypes, std::vector<bool> lasting, Host host)
      : program_(std::move(built.graph)),
        dtypes_(std::move(dtypes)),
        lasting_(std::move(lasting)),
        host_(std::move(host)) {
    for (const graph::Constant& constant : built.constants) constants_.push_back(constant.load());
    for (const Recipe& recipe : program_.graph().recipes) {
      const Math math =
          std::visit([](const auto& layer) { return layer.spec().math; }, recipe.layer);
      const std::string key = recipe.key();
      modes_.push_back(
          host_.mode(math, nb::bytes(key.data(), key.size()), recipe.quantize() != Quantize::none));
    }
  }

  struct LastRun {
    std::shared_ptr<const WeightLookup> lookup;
    graph::KeptRun steps = {};
  };

  struct Call {
    graph::Arguments arguments() const { return {symbols, inputs, packed, outputs}; }

    std::vector<Index> symbols;
    std::vector<ConstTensorView> inputs;
    std::vector<PackedWeights> packed;
    std::shared_ptr<const WeightLookup> lookup;  ///< Calls with the same one have the same weights.
    std::vector<TensorView> outputs;
    std::vector<nb::object> alive;  ///< An input may be a copy of its argument.
    nb::list results;
  };

  Call prepare(const nb::tuple& given, nb::handle threads) const {
    const graph::Graph& graph = program_.graph();
    const std::size_t input_count = graph.inputs.size() - constants_.size();
    if (given.size() < input_count) {
      fail("a program has ", given.size(), " arguments, expected at least ", input_count);
    }
    prefetch_tensors(items_of(given));
    Call call;
    call.inputs.reserve(graph.inputs.size());
    call.inputs.resize(input_count);
    for (const auto& constant : constants_) call.inputs.emplace_back(constant.view);
    for (std::size_t place = 0; place < given.size(); ++place) {
      if (place >= input_count) {
        call.symbols.push_back(nb::cast<Index>(given[place]));
      } else if (program_.reads(place)) {
        const Array array = input(given[place], lasting_[place]);
        call.inputs[place] = array.view();
        call.alive.push_back(array.object());
      }
    }
    call.lookup = find_weights(given, threads, call.packed);
    const graph::Sizes::Values sizes = graph.sizes.evaluate(call.symbols);
    for (std::size_t index = 0; index < strides_.size(); ++index) {
      const graph::Tensor& tensor = graph[graph.outputs[index]];
      call.outputs.emplace_back(nullptr, tensor.type, sizes[tensor.shape], sizes[strides_[index]]);
      call.results.append(output(index, given, call.inputs, call.outputs.back()));
    }
    return call;
  }

  /// It gives `view` its data, and perhaps other strides.
  nb::object output(std::size_t index, const nb::tuple& given,
                    const std::vector<ConstTensorView>& inputs, TensorView& view) const {
    nb::object result;
    if (const Continuation& continuation = continuations_[index]) {
      const auto& [past, grows] = *continuation;
      if (!past) return grow(nb::none(), {}, view, dtypes_[index], host_.makers);
      const std::size_t place = *past;
      if (grows && has_gaps(inputs[place])) {
        return grow(given[place], inputs[place], view, dtypes_[index], host_.makers);
      }
      // Nobody else may share its memory, and the Program must not be reading a copy.
      const Array own = Array::stored(given[place], "an input", Array::Types::all);
      if (!grows && !is_marked(own.object()) && own.view().data == inputs[place].data)
        result = own.object();
    }
    const bool is_new = !result;
    if (is_new) {
      result = host_.makers.allocate(as_tuple(view.shape), as_tuple(view.strides), dtypes_[index]);
    }
    view = Array::stored(result, "an output", Array::Types::all).view();
    // malloc gives large blocks back, so each training step would fault its activations in again.
    if (is_new) {
      std::size_t bytes = element_bytes(view.type);
      for (const Index size : view.shape) bytes *= size;
      advise_huge_pages({static_cast<std::byte*>(view.data), bytes});
    }
    return result;
  }

  /// A misaligned tensor is read through a copy, so one that will come again is moved for good.
  Array input(nb::handle tensor, bool lasting) const {
    Array array = Array::input(tensor, "an input", Array::Types::all);
    if (lasting && !array.object().is(tensor)) host_.align(tensor);
    return array;
  }

  /// One for each recipe. Returns null if some had to be packed.
  std::shared_ptr<const WeightLookup> find_weights(const nb::tuple& given, nb::handle threads,
                                                   std::vector<PackedWeights>& packed) const {
    if (auto last = lookup_; last && last->recall(given, packed)) return last;
    const auto lookup = std::make_shared<WeightLookup>();
    for (std::size_t index = 0; index < modes_.size(); ++index) {
      const Recipe& recipe = program_.graph().recipes[index];
      const auto* found = lookup->find(host_.entries, given, recipe.sources, modes_[index]);
      packed.push_back(found != nullptr
                           ? *found
                           : pack(recipe, select(given, recipe.sources), modes_[index], threads));
    }
    if (lookup->count() != modes_.size()) return nullptr;
    return lookup_ = lookup;
  }

  PackedWeights pack(const Recipe& recipe, const nb::tuple& tensors, nb::handle mode,
                     nb::handle threads) const {
    const auto pack_now = [&](const nb::args&) {
      std::vector<Array> arrays;
      std::vector<ConstTensorView> views;
      for (const nb::handle tensor : tensors) {
        views.emplace_back(arrays.emplace_back(Array::input(tensor, "a weight")).view());
      }
      PackedWeights packed;
      run("pack_program", threads,
          [&](const Context& context) { packed = recipe.pack(views, context); });
      return packed;
    };
    return nb::cast<PackedWeights>(host_.packed(nb::cpp_function(pack_now), tensors, mode));
  }

  graph::Program program_;
  std::vector<graph::Shape> strides_;
  nb::tuple dtypes_;
  std::vector<graph::Constant::Loaded> constants_;
  std::vector<bool> lasting_;
  std::vector<Continuation> continuations_;
  Host host_;
  std::vector<nb::object> modes_;
  mutable std::shared_ptr<const WeightLookup> lookup_;  ///< Guarded by the GIL, like the run.
  mutable std::shared_ptr<LastRun> last_run_;
};

}  // namespace

void bind_program(nb::module_& module) {
  const nb::class_<PackedWeights> packed(module, "PackedWeights");
  nb::class_<TensorMakers>(module, "TensorMakers").def(nb::init<nb::object, nb::object>());
  nb::class_<Host>(module, "Host")
      .def(nb::init<nb::dict, nb::object, nb::object, nb::object, TensorMakers>());
  nb::class_<BoundProgram>(module, "Program")
      .def(nb::init<graph::Builder&, const graph::Exprs&, const std::vector<Numbers>&, nb::tuple,
                    std::vector<bool>, std::vector<Continuation>, Host>())
      .def("run", &BoundProgram::execute)
      .def("profile", &BoundProgram::profile);
  module.def("release_kept_memory", &graph::release_kept_memory);
}

}  // namespace treadle::python
