#include "ops/conv/correlator.hpp"

#include <limits>

#include "ops/copy_block.hpp"

namespace treadle {

Candidates::Candidates(const Correlation& c, ConvAlgorithm algorithm, bool allows_winograd) {
  if (c.encoding != Encoding::floats) return;
  // With fewer channels, the transforms cost more than the products that they save. Those of a
  // group are slower, since its channels are a small part of each pixel.
  const Index fewest_channels = c.groups > 1 ? 20 : 16;
  const bool is_free = algorithm == ConvAlgorithm::automatic;
  depthwise = is_free ? DepthwiseWeights::pays(c)
                      : algorithm == ConvAlgorithm::depthwise && DepthwiseWeights::applies(c);
  // 1-D layers are often causal, and a later sample must not change even the last bit of an output.
  const bool suits_winograd =
      smaller(c.inputs, c.outputs) >= fewest_channels && !WinogradTiles::is_flat(c);
  winograd = !depthwise && WinogradTiles::applies(c) &&
             (is_free ? allows_winograd && suits_winograd : algorithm == ConvAlgorithm::winograd);
  few_outputs = !depthwise && !winograd && FewOutputsWeights::applies(c);
  direct = !depthwise && !few_outputs && (is_free || !winograd);
}

Encoding quantized_encoding(Correlation c) {
  if (c.math == Math::fast) c.math = Math::f32;  // It must not change which layers are rounded.
  const DirectWeights floats(c);
  // These wait for their images and not for multiply-adds, and have few weights.
  if (!Candidates(c, ConvAlgorithm::automatic, false).direct || floats.is_first_layer() ||
      !quantizing_pays(*c.kernels, floats.kernel(), c.taps() * c.inputs, c.outputs,
                       floats.bytes() / c.groups)) {
    return Encoding::floats;
  }
  // Only a window of one pixel can have a scale of its own.
  if (c.taps() != 1 || c.groups != 1 || c.scatters) return Encoding::rounded;
  // Such a layer mostly waits for its output. It also reads a network's first features, which
  // differ most in size: a few of them make five sixths of ResNet-50's error.
  constexpr Index most_inputs_in_float = 64;
  return c.inputs <= most_inputs_in_float ? Encoding::floats : Encoding::rotated;
}

Correlator::Correlator(const Correlation& correlation, ConvAlgorithm algorithm,
                       bool allows_winograd)
    : correlation_(correlation),
      candidates_(correlation, algorithm, allows_winograd),
      direct_(correlation_),
      few_outputs_(correlation_),
      depthwise_(correlation_),
      winograd_offset_(bias_bytes() + (candidates_.has_direct_weights() ? direct_.bytes() : 0) +
                       (candidates_.few_outputs ? few_outputs_.bytes() : 0) +
                       (candidates_.depthwise ? depthwise_.bytes() : 0) +
                       (candidates_.winograd ? cache_line_bytes : 0)),
      packed_bytes_(winograd_offset_) {
  if (correlation_.encoding != Encoding::floats)
    packed_bytes_ = integers_.emplace(correlation_).bytes();
  if (candidates_.winograd) {
    packed_bytes_ += winograd_.emplace(correlation_, WinogradTiles::forms(correlation_)[0]).bytes();
  }
}

TeamNeeds Correlator::pack_needs(int workers) const {
  if (integers_) return {workers, 0, integers_->pack_scratch_bytes()};
  return {workers, 0, candidates_.depthwise ? 0 : FilterPieces(correlation_).scratch_bytes()};
}

void Correlator::pack_bias(Worker& worker, const Matrix& bias, std::byte* data) const {
  worker.phase(1, [&](Index) {
    copy_block(*correlation_.kernels, 1, bias_bytes() / 4, {}, f32_rows(data, 0));
    if (bias) copy_block(*correlation_.kernels, 1, channels(), bias, f32_rows(data, 0));
  });
}

void Correlator::pack(Worker& worker, const CallWeights& plain, std::byte* data) const {
  const Filter& filter = *plain.filter;
  if (integers_) return integers_->pack(worker, filter, plain.bias, plain.scales, data);
  pack_bias(worker, plain.bias, data);
  if (candidates_.has_direct_weights()) direct_.pack(worker, filter, data + bias_bytes());
  if (candidates_.few_outputs) few_outputs_.pack(worker, filter, data + bias_bytes());
  if (candidates_.depthwise) depthwise_.pack(worker, filter, data + bias_bytes());
  if (!winograd_) return;
  worker.phase(1, [&](Index) { is_refused(data) = false; });
  winograd_->pack(worker, filter, data + winograd_offset_, std::atomic_ref(is_refused(data)));
}

const WinogradKernels* Correlator::choose_winograd(const Extents& extents, bool packs) const {
  if (!candidates_.winograd) return nullptr;
  const WinogradKernels* best = nullptr;
  double least = candidates_.direct ? Direct::cycles(direct_, extents, packs)
                                    : std::numeric_limits<double>::infinity();
  for (const WinogradKernels& form : WinogradTiles::forms(correlation_)) {
    if (const double cycles = Winograd::cycles(correlation_, form, extents, packs);
        cycles < least) {
      least = cycles;
      best = &form;
    }
  }
  return best;
}

TeamNeeds Correlator::needs_bound(const Extents& extents, int workers) const {
  const Correlation& c = correlation_;
  TeamNeeds needs = pack_needs(workers);
  if (volume(extents.output) == 0 || channels() == 0) return needs;
  if (integers_) {
    const Index packed = is_from_host(c.encoding) ? integers_->bytes() : 0;
    needs.include(IntegerConv(*integers_, extents, workers, packed).needs());
    if (Direct::is_pointwise(c, extents)) {
      needs.include(integers_->deepest_layer().needs_bound(volume(extents.output), workers));
    }
  }
  if (candidates_.depthwise) {
    for (const bool in_place : {false, true}) {
      needs.include(
          {1, depthwise_.bytes(), Depthwise(depthwise_, extents, in_place).worker_bytes()});
    }
  }
  if (candidates_.few_outputs)
    needs.include({1, few_outputs_.bytes(), FewOutputs(few_outputs_, extents).worker_bytes()});
  if (candidates_.has_direct_weights())
    needs.include({1, direct_.bytes(), Direct(direct_, extents, 1).worker_bytes()});
  if (candidates_.direct && Direct::is_pointwise(c, extents)) {
    needs.include(product_needs_bound(volume(extents.output), c.outputs, c.inputs, workers));
  }
  if (winograd_) {
    for (const WinogradKernels& form : WinogradTiles::forms(c)) {
      needs.include({1, winograd_->bytes() + direct_.bytes(),
                     Winograd(*winograd_, form, direct_, nullptr, extents, 1).worker_bytes()});
    }
  }
  needs.shared_bytes += bias_bytes();
  return needs;
}

Correlator::Call::Call(const Correlator& correlator, const Extents& extents, const Source& input,
                       const Sink& output, const CallWeights& weights, int workers)
    : correlator_(correlator), weights_(weights), pass_{input, output, nullptr, nullptr} {
  const Correlation& c = correlator.correlation_;
  if (!output.output || volume(extents.output) == 0 || correlator.channels() == 0) return;
  if (correlator.integers_) {
    plan_integers(*correlator.integers_, extents, workers);
    return;
  }
  const bool packs = weights.packed == nullptr;
  const double touched = double(volume(extents.output)) * double(correlator.channels());
  const int wanted = workers_for(touched * (double(c.taps()) * double(c.inputs) + 8) / 16, workers);
  Index weights_offset = correlator.bias_bytes();
  Index weight_bytes = 0;
  // A product packs plain weights again for every few hundred rows.
  const bool repays_packing = volume(extents.output) >= 640;

  if (correlator.candidates_.depthwise) {
    const bool in_place = Depthwise::can_run_in_place(c, input);
    needs_ = {wanted, 0,
              plan_.emplace<Depthwise>(correlator.depthwise_, extents, in_place).worker_bytes()};
    algorithm_ = c.inputs == 1 ? "depthwise" : "narrow_groups";
    weight_bytes = correlator.depthwise_.bytes();
  } else if (correlator.candidates_.few_outputs) {
    needs_ = {wanted, 0,
              plan_.emplace<FewOutputs>(correlator.few_outputs_, extents).worker_bytes()};
    algorithm_ = "last_layer";
    weight_bytes = correlator.few_outputs_.bytes();
  } else if (const WinogradKernels* form = correlator.choose_winograd(extents, packs)) {
    weight_bytes = plan_winograd(*form, extents, wanted);
    weights_offset = correlator.winograd_offset_;
  } else if (const auto product = Direct::as_product(correlator.direct_, extents, pass_,
                                                     repays_packing ? nullptr : weights.filter)) {
    const ProductPlan plan = plan_product(*c.kernels, *product, workers);
    plan_.emplace<Pointwise>(Pointwise{*product, plan});
    needs_ = plan.needs;
    algorithm_ = "pointwise";
    kernel_ = plan.kernel->name;
    if (product->packed) weight_bytes = correlator.direct_.bytes();
  } else {
    needs_ = {wanted, 0, plan_.emplace<Direct>(correlator.direct_, extents, wanted).worker_bytes()};
    algorithm_ = direct_name();
    kernel_ = correlator.direct_.kernel().name;
    weight_bytes = correlator.direct_.bytes();
  }

  if (!packs) {
    pass_.weights = weights.packed + weights_offset;
    pass_.bias = reinterpret_cast<const float*>(weights.packed);
    return;
  }
  // Only a product on plain weights has shared scratch of its own, and that packs nothing here.
  if (weight_bytes > 0) needs_.include({1, weight_bytes, correlator.pack_needs(1).worker_bytes});
  bias_offset_ = needs_.shared_bytes;
  needs_.shared_bytes += correlator.bias_bytes();
}

void Correlator::Call::plan_integers(const IntegerWeights& integers, const Extents& extents,
                                     int workers) {
  const Correlation& c = correlator_.correlation_;
  const PackedLayer layer = integers.deepest_layer();
  const Index packed_bytes = weights_.packed == nullptr ? integers.bytes() : 0;
  const auto product = Direct::as_product(correlator_.direct_, extents, pass_, nullptr);
  if (product && c.encoding != Encoding::rounded) {
    const Product on_integers = layer.placed_at(*product, nullptr);
    const ProductPlan plan = plan_product(*c.kernels, on_integers, workers);
    needs_ = plan_.emplace<Pointwise>(Pointwise{on_integers, plan}).plan.needs;
    algorithm_ = "pointwise";
  } else {
    const int wanted = workers_for(direct_work(c, extents) / layer.kernel().speed, workers);
    needs_ = plan_.emplace<IntegerConv>(integers, extents, wanted, packed_bytes).needs();
    algorithm_ = "im2col";
  }
  if (weights_.packed == nullptr) needs_.include({1, packed_bytes, integers.pack_scratch_bytes()});
  kernel_ = layer.kernel().name;
  pass_.weights = weights_.packed;
}

Product Correlator::Call::placed(Product product, const DataPass& pass) const {
  if (correlator_.integers_) {
    product.a_quantization = pass.input.quantization;
    return correlator_.integers_->deepest_layer().placed_at(product, pass.weights);
  }
  product.bias = f32_rows(pass.bias, 0);
  if (product.packed) product.packed = product.packed.placed_at(pass.weights);
  return product;
}

Index Correlator::Call::plan_winograd(const WinogradKernels& form, const Extents& extents,
                                      int workers) {
  const Correlation& c = correlator_.correlation_;
  const DirectWeights& direct = correlator_.direct_;
  const bool packs = weights_.packed == nullptr;
  const WinogradWeights& planes =
      packs ? own_planes_.emplace(c, form) : correlator_.winograd_.value();
  const Winograd& plan = plan_.emplace<Winograd>(
      planes, form, direct, packs ? weights_.filter : nullptr, extents, workers);
  needs_ = {workers, 0, plan.worker_bytes()};
  needs_.include({1, 0, if_refused_.emplace(direct, extents, workers).worker_bytes()});
  algorithm_ = WinogradTiles(c, form).name();
  return planes.bytes() + direct.bytes();
}

const char* Correlator::Call::direct_name() const {
  return correlator_.direct_.is_first_layer() ? "first_layer" : "direct";
}

Index Correlator::Call::tripped() const {
  const auto* winograd = std::get_if<Winograd>(&plan_);
  return winograd != nullptr ? winograd->tripped() : 0;
}

Index Correlator::Call::tiles() const {
  if (is_refused_) return if_refused_.value().tiles();
  if (const auto* direct = std::get_if<Direct>(&plan_)) return direct->tiles();
  if (const auto* last = std::get_if<FewOutputs>(&plan_)) return last->tiles();
  if (const auto* depthwise = std::get_if<Depthwise>(&plan_))
    return depthwise->grid(needs_.workers).count();
  if (const auto* winograd = std::get_if<Winograd>(&plan_)) return winograd->tiles();
  if (const auto* integer = std::get_if<IntegerConv>(&plan_)) return integer->tiles();
  const auto* pointwise = std::get_if<Pointwise>(&plan_);
  return pointwise != nullptr ? pointwise->plan.tiles() : 0;
}

const Depthwise* Correlator::Call::packed_depthwise() const {
  return weights_.packed != nullptr ? std::get_if<Depthwise>(&plan_) : nullptr;
}

std::optional<Product> Correlator::Call::packed_product() const {
  const auto* pointwise = std::get_if<Pointwise>(&plan_);
  if (pointwise == nullptr || weights_.packed == nullptr) return std::nullopt;
  return placed(pointwise->product, pass_);
}

PrefetchRange Correlator::Call::first_weights(const Worker& worker) const {
  const std::optional<Product> product = packed_product();
  if (!product) return {};
  const ProductPlan& plan = std::get<Pointwise>(plan_).plan;
  return treadle::first_weights(*product, plan, worker.own_stripe(plan.tiles()).begin);
}

void Correlator::Call::run(Worker& worker, const Quantization& of_input) const {
  if (std::holds_alternative<std::monostate>(plan_)) return;
  const bool packs = weights_.packed == nullptr;
  DataPass pass = pass_;
  pass.input.quantization = of_input;
  if (packs && correlator_.integers_) {
    pass.weights = worker.shared_scratch();
    correlator_.pack(worker, weights_, pass.weights);
  } else if (packs) {
    std::byte* bias = worker.shared_scratch() + bias_offset_;
    pass.bias = reinterpret_cast<const float*>(bias);
    pass.weights = worker.shared_scratch();
    correlator_.pack_bias(worker, weights_.bias, bias);
  }
  const auto run_on = [&](const auto& plan, const auto& format) {
    if (packs) format.pack(worker, *weights_.filter, pass.weights);
    plan.run(worker, pass);
  };
  if (const auto* direct = std::get_if<Direct>(&plan_)) run_on(*direct, correlator_.direct_);
  if (const auto* last = std::get_if<FewOutputs>(&plan_)) run_on(*last, correlator_.few_outputs_);
  if (const auto* depthwise = std::get_if<Depthwise>(&plan_))
    run_on(*depthwise, correlator_.depthwise_);
  if (const auto* winograd = std::get_if<Winograd>(&plan_)) run_winograd(worker, *winograd, pass);
  if (const auto* integer = std::get_if<IntegerConv>(&plan_)) integer->run(worker, pass);
  if (const auto* pointwise = std::get_if<Pointwise>(&plan_)) {
    const Product product = placed(pointwise->product, pass);
    if (packs && product.packed && !product.is_integer()) {
      correlator_.direct_.pack(worker, *weights_.filter, pass.weights);
    }
    run_product(worker, product, pointwise->plan, worker.shared_scratch());
  }
}

void Correlator::Call::run_winograd(Worker& worker, const Winograd& winograd, DataPass pass) const {
  const bool packs = weights_.packed == nullptr;
  // The verdict is the call's and not in scratch, so even a late worker takes the same phases.
  const std::atomic_ref is_refused(is_refused_);
  if (packs) {
    winograd.weights().pack(worker, *weights_.filter, pass.weights, is_refused);
  } else if (correlator_.is_refused(weights_.packed)) {
    is_refused = true;
  }
  pass.fallback_weights = packs ? pass.weights + winograd.weights().bytes()
                                : weights_.packed + correlator_.bias_bytes();
  if (!is_refused) {
    winograd.run(worker, pass);
    return;
  }
  pass.weights = pass.fallback_weights;
  if (packs) correlator_.direct_.pack(worker, *weights_.filter, pass.weights);
  if_refused_.value().run(worker, pass);
}

}  // namespace treadle
