#include <algorithm>
#include <deque>
#include <utility>

#include "model/loaded.hpp"
#include "model/stage.hpp"
#include "ops/rearrange/copy.hpp"

namespace treadle {
namespace {

/// Gives dense strides and memory to views that have a type and a shape, and no data yet.
void place_densely(std::vector<TensorView>& views, ReusedMemory& memory) {
  const auto bytes_of = [](const TensorView& view) {
    if (view.data != nullptr) return Index{0};
    return round_up(checked_elements("a tensor", view.shape) * element_bytes(view.type),
                    cache_line_bytes);
  };
  Index bytes = 0;
  for (const TensorView& view : views)
    bytes = checked_product(bytes + bytes_of(view), 1, "the tensors");
  std::byte* next = memory.reserve(bytes);
  for (TensorView& view : views) {
    if (view.data != nullptr) continue;
    const Index size = bytes_of(view);
    view = {next, view.type, view.shape, dense_strides(view.shape)};
    next += size;
  }
}

std::string shape_text(const TensorInfo& info) {
  std::string list;
  for (const TensorInfo::Axis& axis : info.shape) {
    list += join(list.empty() ? "" : ", ", axis.size >= 0      ? text(axis.size)
                                           : axis.name.empty() ? "any"
                                                               : axis.name);
  }
  return join("[", list, "]");
}

void check_input(const TensorInfo& info, const ConstTensorView& input) {
  const auto fits = [](const TensorInfo::Axis& axis, Index size) {
    return axis.size < 0 || axis.size == size;
  };
  try {
    if (input.given() && info.has_shape && !std::ranges::equal(info.shape, input.shape, fits)) {
      fail(" has shape ", input.shape, ", expected ", shape_text(info));
    }
    if (!input.given()) fail(" is missing, expected ", info.type, " of shape ", shape_text(info));
    check_tensor({"", input}, input.shape, info.type);
  } catch (const Error& error) {
    fail("input \"", info.name, "\"", error.what());
  }
}

}  // namespace

class Session::State {
 public:
  explicit State(std::shared_ptr<Model::Loaded> model) : model_(std::move(model)) {}

  /// Calls `execute(run, context)` for each stage.
  template <class Execute>
  std::span<const ConstTensorView> run(std::span<const ConstTensorView> inputs,
                                       const Context& given, const Execute& execute) {
    Context context = model_->context_for(given);
    take_inputs(inputs, worker_count(context));
    for (std::size_t depth = 0;; ++depth) {
      if (depth >= bound_stages_ || stages_[depth].symbols != symbols_)
        bind(depth, model_->context_for(given));
      const Stage& stage = stages_[depth];
      context.scratch = {scratch_.reserve(scratch_bytes_),
                         static_cast<std::size_t>(scratch_bytes_)};
      execute(stage.steps.run(), context);
      if (!stage.segment->next) return stage.results;
      onnx::append_symbols(stage.outputs.back(), symbols_);
    }
  }

  graph::Interruption interruption;
  bool grows_caches = false;
  /// The memory of each output that is a cache. It is empty if none is.
  std::vector<std::shared_ptr<const void>> presents;

 private:
  /// The steps are bound to addresses, so they read a copy. Only a cache is read where it lies.
  void take_inputs(std::span<const ConstTensorView> inputs, int workers) {
    const std::vector<TensorInfo>& infos = model_->script.inputs;
    if (inputs.size() > infos.size())
      fail("there are ", inputs.size(), " inputs, expected ", infos.size());
    for (std::size_t i = 0; i < infos.size(); ++i)
      check_input(infos[i], i < inputs.size() ? inputs[i] : ConstTensorView{});
    // The last call's presents may be among the inputs, or lie behind them.
    if (!presents.empty() || !pasts_.empty()) bound_stages_ = 0;
    pasts_ = std::exchange(presents, {});
    if (bound_stages_ == 0 || workers != workers_ ||
        !std::ranges::equal(inputs, inputs_, {}, &ConstTensorView::shape, &TensorView::shape)) {
      bound_stages_ = 0;
      scratch_bytes_ = 0;
      workers_ = workers;
      inputs_.clear();
      for (const ConstTensorView& input : inputs) {
        const auto past = grows_caches ? model_->caches.memory_of(input) : nullptr;
        if (past) pasts_.push_back(past);
        inputs_.emplace_back(past ? as_bytes(input.data) : nullptr, input.type, input.shape,
                             input.strides);
      }
      place_densely(inputs_, input_memory_);
    }
    symbols_.clear();
    Worker alone(0, {}, nullptr, nullptr, nullptr);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      CopyCall(inputs[i], inputs_[i], 1).run(alone);
      symbols_.insert(symbols_.end(), inputs[i].shape.begin(), inputs[i].shape.end());
    }
  }

  std::shared_ptr<const Segment> segment_at(std::size_t depth, const Context& context) const {
    if (depth > 0) return model_->segments.after(*stages_[depth - 1].segment, symbols_, context);
    std::vector<Dims> shapes(inputs_.size());
    std::ranges::transform(inputs_, shapes.begin(), &TensorView::shape);
    return model_->segments.first(shapes, symbols_, context);
  }

  void bind(std::size_t depth, const Context& context) {
    bound_stages_ = depth;
    if (depth == stages_.size()) stages_.emplace_back();
    Stage& stage = stages_[depth];
    const std::shared_ptr<const Segment> found = segment_at(depth, context);
    if (found != stage.segment) stage.steps.clear();
    stage.segment = found;
    stage.symbols = symbols_;
    const Segment& segment = *stage.segment;
    const graph::Graph& graph = segment.program.graph();

    const graph::Sizes::Values sizes = graph.sizes.evaluate(symbols_);
    stage.outputs.clear();
    for (const graph::Value output : graph.outputs) {
      stage.outputs.emplace_back(nullptr, graph[output].type, sizes[graph[output].shape], Dims{});
    }
    std::vector<ConstTensorView> inputs = segment.inputs;
    if (depth == 0) {
      std::ranges::copy(inputs_, inputs.begin());
    } else {
      std::ranges::copy(stages_[depth - 1].results, inputs.begin());
    }
    for (std::size_t i = 0; grows_caches && i < segment.pasts.size(); ++i) {
      const std::optional<std::size_t> past = segment.pasts[i];
      if (!past) continue;
      presents.resize(stage.outputs.size());
      presents[i] = model_->caches.grow(inputs[*past], stage.outputs[i]);
    }
    place_densely(stage.outputs, stage.output_memory);
    stage.results.assign(stage.outputs.begin(),
                         segment.next ? stage.outputs.begin() : stage.outputs.end());
    for (const auto& [is_output, index] : segment.sources) {
      stage.results.push_back(is_output ? ConstTensorView(stage.outputs[index]) : inputs[index]);
    }

    const graph::Arguments arguments{symbols_, inputs, segment.packed, stage.outputs};
    const graph::Run& run =
        stage.steps.bind(segment.program, arguments, workers_,
                         [&](Index bytes) { return stage.arena.reserve(bytes); });
    scratch_bytes_ = larger(scratch_bytes_, run.scratch_bytes());
    bound_stages_ = depth + 1;
  }

  std::shared_ptr<Model::Loaded> model_;
  int workers_ = 0;
  std::vector<TensorView> inputs_;
  std::vector<std::shared_ptr<const void>> pasts_;
  std::vector<Index> symbols_;
  std::deque<Stage> stages_;
  std::size_t bound_stages_ = 0;
  Index scratch_bytes_ = 0;
  ReusedMemory input_memory_;
  ReusedMemory scratch_;
};

Session::Session(const Model& model) : state_(std::make_unique<State>(model.loaded_)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

std::span<const ConstTensorView> Session::run(std::span<const ConstTensorView> inputs,
                                              const Context& context) {
  return state_->run(inputs, context, [&](const graph::Run& run, const Context& with_scratch) {
    run.execute(with_scratch, state_->interruption);
  });
}

std::vector<StepTime> Session::profile(std::span<const ConstTensorView> inputs,
                                       const Context& context) {
  std::vector<StepTime> times;
  state_->run(inputs, context, [&](const graph::Run& run, const Context& with_scratch) {
    std::ranges::move(run.profile(with_scratch, state_->interruption), std::back_inserter(times));
  });
  return times;
}

void Session::grow_caches_in_place() { state_->grows_caches = true; }

std::shared_ptr<const void> Session::cache_memory(std::size_t output) const {
  return output < state_->presents.size() ? state_->presents[output] : nullptr;
}

void Session::set_interruption(std::function<void()> check) {
  state_->interruption.check = std::move(check);
}

}  // namespace treadle
