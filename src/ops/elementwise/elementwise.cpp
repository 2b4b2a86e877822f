#include "ops/elementwise/elementwise.hpp"

#include "runtime/trace.hpp"

namespace treadle {
namespace {

void check_elementwise(const ElementwiseSpec& spec) {
  check_option("activation", spec.activation);
  if (!(spec.dropout >= 0 && spec.dropout <= 1))
    fail("dropout is ", spec.dropout, ", expected 0 to 1");
}

void check_extra(const Argument& extra, const Dims& shape, bool may_be_boolean) {
  if (!extra.given) return;
  if (may_be_boolean && extra.type == DataType::boolean) {
    check_tensor(extra, extra.shape, extra.type);
  } else {
    check_tensor(extra);
  }
  if (!broadcasts_to(extra.shape, shape)) {
    fail(extra.name, " has shape ", extra.shape, ", expected one that broadcasts to ", shape);
  }
}

void check_same_or_apart(const Argument& result, std::initializer_list<Argument> read) {
  check_no_overlap({result}, {});
  for (const Argument& other : read) {
    if (!same_view(result, other)) check_no_overlap({result}, {other});
  }
}

bool activates(const ElementwiseSpec& spec) {
  return spec.activation.kind != Activation::Kind::none;
}

void trace_elementwise(const Trace& trace, std::string_view name, const ElementwiseSpec& spec,
                       const Dims& shape, const TeamNeeds& needs) {
  trace.finish(name, "shape=", shape, " activation=", spec.activation, " dropout=", spec.dropout,
               " workers=", needs.workers);
}

}  // namespace

ElementwiseCall::ElementwiseCall(const ElementwiseSpec& spec, const ConstTensorView& input,
                                 const ElementwiseExtras& extras, const TensorView& output,
                                 int workers) {
  check_elementwise(spec);
  check_tensor({"input", input});
  check_tensor({"output", output}, input.shape);
  check_extra({"factor", extras.factor}, input.shape, true);
  check_extra({"residual", extras.residual}, input.shape, false);
  const ConstTensorView mask =
      spec.dropout > 0 ? mask_.emplace(spec.dropout, extras.seed, output).view(output.shape)
                       : ConstTensorView{};
  plan(spec.activation, input,
       {{Function::activation, nullptr, activates(spec)},
        {Function::multiply, &extras.factor, extras.factor.given()},
        {Function::multiply, &mask, mask.given()},
        {Function::add, &extras.residual, extras.residual.given()}},
       output, workers);
}

ElementwiseCall::ElementwiseCall(const ElementwiseSpec& spec,
                                 const ConstTensorView& output_gradient,
                                 const ConstTensorView& input, const ElementwiseExtras& extras,
                                 const TensorView& input_gradient, int workers) {
  const Dims& shape = output_gradient.shape;
  check_elementwise(spec);
  check_tensor({"output_gradient", output_gradient});
  if (input.given() || activates(spec)) check_tensor({"input", input}, shape);
  check_tensor({"input_gradient", input_gradient}, shape);
  check_extra({"factor", extras.factor}, shape, true);
  const ConstTensorView mask =
      spec.dropout > 0 ? mask_.emplace(spec.dropout, extras.seed, input_gradient).view(shape)
                       : ConstTensorView{};
  plan(spec.activation, output_gradient,
       {{Function::multiply, &mask, mask.given()},
        {Function::multiply, &extras.factor, extras.factor.given()},
        {Function::activation_gradient, &input, activates(spec)}},
       input_gradient, workers);
}

void ElementwiseCall::plan(const Activation& activation, const ConstTensorView& first,
                           std::initializer_list<Link> links, const TensorView& result,
                           int workers) {
  std::array<ConstTensorView, most_links> inputs{first};
  std::uint8_t input_count = 1;
  std::uint8_t count = 0;
  for (const Link& link : links) {
    if (!link.is_needed) continue;
    instructions_[count++] = {
        .function = link.function, .arguments = {0, input_count}, .activation = activation};
    if (link.second != nullptr) inputs[input_count++] = *link.second;
  }
  if (count == 0) {
    copy_.emplace(first, result, workers);
    return;
  }
  for (int i = 1; i < count; ++i)
    instructions_[i].arguments[0] = static_cast<std::uint8_t>(input_count + i - 1);
  chain_.emplace(std::span(instructions_).first(count), mask_ ? &*mask_ : nullptr,
                 std::span(inputs).first(input_count), result, workers);
}

Elementwise::Elementwise(const ElementwiseSpec& spec) : spec_(spec) { check_elementwise(spec); }

const ElementwiseSpec& Elementwise::spec() const { return spec_; }

std::size_t Elementwise::scratch_bytes(int workers) const {
  check_size("workers", workers, 1);
  return TeamNeeds{workers}.scratch_bytes();
}

void Elementwise::forward(const ConstTensorView& input, const TensorView& output,
                          const Context& context, const ElementwiseExtras& extras) const {
  const Trace trace;
  const ElementwiseCall call(spec_, input, extras, output, worker_count(context));
  check_same_or_apart({"output", output},
                      {{"input", input}, {"factor", extras.factor}, {"residual", extras.residual}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace_elementwise(trace, "elementwise forward", spec_, input.shape, call.needs());
}

void Elementwise::backward(const ConstTensorView& output_gradient, const ConstTensorView& input,
                           const TensorView& input_gradient, const Context& context,
                           const ElementwiseExtras& extras) const {
  const Trace trace;
  const ElementwiseCall call(spec_, output_gradient, input, extras, input_gradient,
                             worker_count(context));
  check_same_or_apart(
      {"input_gradient", input_gradient},
      {{"output_gradient", output_gradient}, {"input", input}, {"factor", extras.factor}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace_elementwise(trace, "elementwise backward", spec_, output_gradient.shape, call.needs());
}

}  // namespace treadle
