#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <vector>

#include "ops/elementwise/chain.hpp"
#include "rearrange_case.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {
namespace chains {

using enum Function;

double evaluate(const Instruction& instruction, double x, double y, double z) {
  switch (instruction.function) {
    case constant:
      return instruction.constant;
    case copy:
      return x;
    case round_to_bf16:
      return BFloat16::from_float(static_cast<float>(x)).to_float();
    case round_to_f16:
      return Float16::from_float(static_cast<float>(x)).to_float();
    case activation:
      return activate(instruction.activation, x);
    case negate:
      return -x;
    case abs:
      return std::abs(x);
    case sqrt:
      return std::sqrt(x);
    case exp:
      return std::exp(x);
    case log:
      return std::log(x);
    case erf:
      return std::erf(x);
    case add:
      return x + y;
    case subtract:
      return x - y;
    case multiply:
      return x * y;
    case divide:
      return x / y;
    case maximum:
      return std::isnan(y) || y > x ? y : x;
    case minimum:
      return std::isnan(y) || y < x ? y : x;
    case less:
      return x < y ? 1 : 0;
    case activation_gradient: {
      const double factor = slope(instruction.activation, y);
      return factor == 0 ? 0 : x * factor;
    }
    default:
      return x != 0 ? y : z;
  }
}

/// In f64, rounded to f32 after each instruction.
Values reference(const ChainSpec& spec, std::vector<Values> registers, Index count) {
  for (const Instruction& instruction : spec.instructions) {
    Values result(count);
    double* next = result.data();
    const double* read[3] = {next, next, next};
    for (int i = 0; i < argument_count(instruction.function); ++i) {
      read[i] = registers[instruction.arguments[i]].data();
    }
    for (Index i = 0; i < count; ++i) {
      next[i] = static_cast<float>(evaluate(instruction, read[0][i], read[1][i], read[2][i]));
    }
    registers.push_back(std::move(result));
  }
  return registers.back();
}

/// Of the instructions that round correctly, so that a whole chain is exact.
ChainSpec random_chain(Random& random, Index inputs) {
  ChainSpec spec;
  const Index length = random.one_in(12) ? ChainSpec::max_instructions : random.between(1, 4);
  for (Index known = inputs; known < inputs + length; ++known) {
    Instruction instruction{.function = constant,
                            .constant = static_cast<float>(random.values(1)[0])};
    if (known > 0) {
      instruction.function = random.pick({constant, copy, round_to_bf16, round_to_f16, activation,
                                          negate, abs, add, add, add, subtract, subtract, multiply,
                                          maximum, minimum, less, activation_gradient, select});
      instruction.activation = Activation::clamp(-0.7F, 1.3F);
      for (std::uint8_t& argument : instruction.arguments) argument = random.between(0, known - 1);
      instruction.arguments[random.between(0, 1)] = known - 1;
    }
    spec.instructions.push_back(instruction);
  }
  return spec;
}

TEST(Chain, RandomChainsAreExactInAnyLayoutAndTeam) {
  int forked = 0;
  int cases = 0;
  for_each_seed(150, [&](Random& random) {
    const Index rank = random.pick<Index>({1, 2, 2, 3, 3, 4, 8});
    const Dims shape = random_shape(random, rank, random.one_in(8) ? 30'000 : 3000);
    std::vector<Tensor> tensors(random.pick({0, 1, 2, 2, 2, 3, 3, ChainSpec::max_inputs}));
    std::vector<ConstTensorView> inputs;
    std::vector<Values> registers;
    for (Tensor& tensor : tensors) {
      Dims own = shape;
      const auto missing = static_cast<int>(random.one_in(3) ? random.between(0, rank - 1) : 0);
      for (int axis = 0; axis < rank; ++axis) {
        if (axis < missing || random.one_in(4)) own[axis] = 1;
      }
      const DataType type = random.one_in(6) ? DataType::boolean : random.type();
      tensor = random.input(Dims({own.begin() + missing, own.end()}), type, is_float(type) ? 1 : 0);
      if (!is_float(type)) tensor.assign(random.bits(element_count(own)));
      inputs.emplace_back(tensor.view());
      const auto place = [&](int axis, Index i) { return own[axis] == 1 ? 0 : i; };
      registers.push_back(taken(tensor.values(), sources_of(shape, own, place)));
    }
    const ChainSpec spec = random_chain(random, std::ssize(inputs));
    Tensor output = random.output(shape, random.type());
    SCOPED_TRACE(describe(output));
    const auto plan = [&](int workers) { return ChainCall(spec, inputs, output.view(), workers); };
    run_alone(plan);
    const Values expected = reference(spec, registers, element_count(shape));
    EXPECT_TRUE(same_values(output.values(), rounded(expected, output.type())));
    EXPECT_TRUE(output.written_exactly());
    forked += expect_same_in_a_team(random, output, plan) ? 1 : 0;
    ++cases;
  });
  EXPECT_GE(forked, cases / 50);
}

Values apply_to(const Instruction& instruction, const std::vector<Values>& arguments) {
  const Dims shape{std::ssize(arguments[0])};
  std::vector<Tensor> tensors;
  std::vector<ConstTensorView> inputs;
  inputs.reserve(arguments.size());
  for (const Values& values : arguments) {
    inputs.emplace_back(tensors.emplace_back(shape).assign(values).view());
  }
  const ChainSpec spec{{instruction}};
  const Tensor output(shape);
  run_alone([&](int workers) { return ChainCall(spec, inputs, output.view(), workers); });
  return output.values();
}

Values special_values() {
  Values values{std::nan("")};
  for (const float x : {0.0F, 0x1p-149F, 0x1p-127F, 0x1p-126F, 1.0F, 88.7F, 88.8F, 103.0F, 105.0F,
                        3e38F, infinity}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

TEST(Chain, FunctionsAreWithinAFewUnitsInTheLastPlace) {
  Values points = special_values();
  const std::uint32_t count = is_small() ? 500 : 3000;
  for (std::uint32_t i = 0; i < count; ++i) {
    const float part = static_cast<float>(i) / static_cast<float>(count);
    for (const float x : {std::bit_cast<float>(0x7f7fffffU / count * i), 4 * part, 105 * part}) {
      points.insert(points.end(), {x, -x});
    }
  }
  for (const Function function : {sqrt, exp, log, erf, negate, abs}) {
    const Instruction instruction{.function = function};
    const Values results = apply_to(instruction, {points});
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double exact = evaluate(instruction, points[i], 0, 0);
      const double nearest = static_cast<float>(exact);
      bool is_right = std::isnan(results[i]);
      if (!std::isnan(exact)) {
        const double unit = std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
        is_right = std::isinf(nearest) || exact == 0 ? results[i] == nearest
                                                     : std::abs(results[i] - exact) <= 3 * unit;
        is_right &= std::signbit(results[i]) == std::signbit(exact);
      }
      ASSERT_TRUE(is_right) << "function " << static_cast<int>(function) << " at " << points[i]
                            << " is " << results[i] << ", not " << exact;
    }
  }
}

TEST(Chain, SpecialValuesMeetInEveryPair) {
  std::vector<Values> arguments(3);
  for (const double x : special_values()) {
    for (const double y : special_values()) {
      arguments[0].push_back(x);
      arguments[1].push_back(y);
      arguments[2].push_back(7);
    }
  }
  for (const Function function :
       {add, subtract, multiply, divide, maximum, minimum, less, select}) {
    const Instruction instruction{.function = function, .arguments = {0, 1, 2}};
    EXPECT_TRUE(same_values(apply_to(instruction, arguments),
                            reference({{instruction}}, arguments, std::ssize(arguments[0]))))
        << static_cast<int>(function);
  }
}

TEST(Chain, RunsEveryActivation) {
  const Values points = rounded(Random(1).values(100, 3), DataType::f32);
  for (const Activation& kind : activations) {
    const Instruction instruction{.function = activation, .activation = kind};
    EXPECT_TRUE(
        is_close(apply_to(instruction, {points}), reference({{instruction}}, {points}, 100), 1e-6));
  }
}

TEST(Chain, TakesRankZeroAndWritesInPlace) {
  float x = 3;
  const TensorView view(&x, Dims{});
  const ConstTensorView inputs[] = {view};
  const ChainSpec spec{{{.function = multiply}, {.function = add, .arguments = {0, 1}}}};
  run_alone([&](int workers) { return ChainCall(spec, inputs, view, workers); });
  EXPECT_EQ(x, 12);
}

TEST(Chain, RefusesWhatIsMalformed) {
  const Tensor output({2, 3});
  const auto refuses = [&](const ChainSpec& spec, const Dims& shape, int count,
                           std::string_view words) {
    const Tensor input(shape);
    const std::vector<ConstTensorView> inputs(count, input.view());
    expect_error([&] { ChainCall(spec, inputs, output.view(), 1); }, {words});
  };
  const Instruction copies;
  refuses({}, {3}, 1, "0 instructions");
  refuses({std::vector(25, copies)}, {3}, 1, "25 instructions");
  refuses({{copies}}, {3}, 9, "9 inputs");
  refuses({{copies}}, {3}, 0, "reads register 0");
  refuses({{{.function = add, .arguments = {0, 1}}}}, {3}, 1, "reads register 1");
  refuses({{{.function = activation, .activation = Activation::clamp(1, 0)}}}, {3}, 1,
          "min <= max");
  refuses({{copies}}, {2}, 1, "input 0 has shape");
  refuses({{copies}}, {1, 2, 3}, 1, "broadcasts");
}

}  // namespace chains
}  // namespace
}  // namespace treadle::test
