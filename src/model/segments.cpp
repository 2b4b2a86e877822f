#include "model/segments.hpp"

#include <algorithm>

#include "graph/passes/passes.hpp"
#include "model/pasts.hpp"

namespace treadle {
namespace {

/// A model that needs a program for every size must not keep them all.
constexpr std::size_t most_alternatives = 32;
constexpr Index most_segments = 4096;

}  // namespace

std::shared_ptr<const Segment> Segments::first(std::span<const Dims> input_shapes,
                                               std::span<const Index> symbols,
                                               const Context& context) {
  const onnx::Signature signature = onnx::signature_of(script_, input_shapes);
  const onnx::Checkpoint start(script_, signature);
  const std::scoped_lock lock(mutex_);
  if (compiled_ > most_segments) {
    compiled_ = 0;
    roots_.clear();
  }
  return find(roots_[signature], start, symbols, context);
}

std::shared_ptr<const Segment> Segments::after(const Segment& previous,
                                               std::span<const Index> symbols,
                                               const Context& context) {
  const std::scoped_lock lock(mutex_);
  return find(previous.successors, previous.next.value(), symbols, context);
}

std::shared_ptr<const Segment> Segments::find(Alternatives& alternatives,
                                              const onnx::Checkpoint& from,
                                              std::span<const Index> symbols,
                                              const Context& context) {
  const auto found = std::ranges::find_if(alternatives, [&](const auto& segment) {
    return segment->guards.pass(segment->program.graph().sizes, symbols);
  });
  if (found != alternatives.end()) {
    std::rotate(alternatives.begin(), found, found + 1);
  } else {
    alternatives.insert(alternatives.begin(), compile(from, symbols, context));
    if (alternatives.size() > most_alternatives) alternatives.pop_back();
    ++compiled_;
  }
  return alternatives.front();
}

std::shared_ptr<const Segment> Segments::compile(const onnx::Checkpoint& from,
                                                 std::span<const Index> symbols,
                                                 const Context& context) {
  onnx::Translation translation = onnx::translate(script_, from, symbols, options_, context);
  auto& [graph, constants, guards] = translation.result;
  const std::size_t first_constant = graph.inputs.size() - constants.size();
  graph::recognise_decomposed_operators(graph, options_.quantize != Quantize::none);
  const auto segment =
      std::make_shared<Segment>(graph::Program(std::move(graph)), std::move(guards),
                                std::move(translation.next), std::move(translation.sources));
  if (!segment->next) segment->pasts = find_pasts(segment->program.graph());
  segment->inputs.resize(first_constant + constants.size());
  for (std::size_t input = first_constant; input < segment->inputs.size(); ++input) {
    if (!segment->program.reads(input)) continue;
    const graph::Constant::Loaded loaded = constants[input - first_constant].load(context);
    segment->inputs[input] = loaded.view;
    segment->memory.push_back(loaded.memory);
  }

  // Each weight goes as soon as its last form is packed, so that the model is never there twice.
  const std::vector<graph::Recipe>& recipes = segment->program.graph().recipes;
  std::vector<std::vector<const graph::Constant*>> sources(recipes.size());
  std::map<const graph::Storage*, int> uses;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    for (const std::optional<std::size_t>& source : recipes[i].sources) {
      sources[i].push_back(source ? &constants[*source - first_constant] : nullptr);
      if (source) ++uses[sources[i].back()->storage.get()];
    }
  }
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    segment->packed.push_back(packed(recipes[i], sources[i], context));
    for (const graph::Constant* source : sources[i]) {
      if (source != nullptr && --uses[source->storage.get()] == 0) source->storage->release();
    }
  }
  return segment;
}

PackedWeights Segments::packed(const graph::Recipe& recipe,
                               const std::vector<const graph::Constant*>& sources,
                               const Context& context) {
  std::string key = recipe.key();
  for (const graph::Constant* source : sources) {
    key += source == nullptr ? ";"
                             : join(";", source->storage->identity(), " ", source->layout.type,
                                    source->layout.shape, source->layout.strides, source->offset);
  }
  if (const auto found = packed_.find(key); found != packed_.end()) return found->second;
  std::vector<graph::Constant::Loaded> loaded;
  std::vector<ConstTensorView> views;
  loaded.reserve(sources.size());
  views.reserve(sources.size());
  for (const graph::Constant* source : sources) {
    views.emplace_back(
        loaded.emplace_back(source != nullptr ? source->load(context) : graph::Constant::Loaded{})
            .view);
  }
  return packed_[key] = recipe.pack(views, context);
}

}  // namespace treadle
