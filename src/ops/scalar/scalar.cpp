#include "ops/scalar/scalar.hpp"

#include <array>

#include "ops/scalar/functions.hpp"
#include "ops/scalar/sine.hpp"

namespace treadle {
namespace {

/// Without the thread's rounding mode. Ties go to the even number.
double round_to_even(double x) { return x - std::remainder(std::isfinite(x) ? x : 0, 1.0); }

bool needs_fractions(ScalarFunction function) {
  return function >= ScalarFunction::floor && function <= ScalarFunction::atanh;
}

void apply_to_fractions(ScalarFunction function, DataType result, Index count, double* x) {
  const bool is_wave = function == ScalarFunction::sin || function == ScalarFunction::cos;
  if (is_wave && is_float(result) && try_short_sines(function == ScalarFunction::cos, count, x))
    return;
  using Of = double (*)(double);
  static constexpr auto functions =
      std::to_array<Of>({::floor, ::ceil, round_to_even, ::sqrt, ::exp,   ::expm1, ::log,
                         ::log1p, ::erf,  ::sin,         ::cos,  ::tan,   ::asin,  ::acos,
                         ::atan,  ::sinh, ::cosh,        ::tanh, ::asinh, ::acosh, ::atanh});
  constexpr auto first = static_cast<std::size_t>(ScalarFunction::floor);
  static_assert(first + functions.size() == static_cast<std::size_t>(ScalarFunction::add));
  const Of of = functions[static_cast<std::size_t>(function) - first];
  for (Index i = 0; i < count; ++i) x[i] = of(x[i]);
}

/// The results replace the first argument.
template <class Wide>
void apply_to_block(ScalarFunction function, DataType result, Index count,
                    Wide (&arguments)[3][wide_block], const IndexFault& fault) {
  using enum ScalarFunction;
  const auto each = [&](const auto& of) {
    for (Index i = 0; i < count; ++i) arguments[0][i] = Wide(of(arguments[0][i], arguments[1][i]));
  };
  const auto each_alone = [&](const auto& of) {
    for (Index i = 0; i < count; ++i) arguments[0][i] = Wide(of(arguments[0][i]));
  };
  if constexpr (std::is_integral_v<Wide>) {
    using Bits = std::uint64_t;
    switch (function) {
      case bit_not:
        return each_alone([](Wide a) { return ~a; });
      case bit_and:
        return each([](Wide a, Wide b) { return a & b; });
      case bit_or:
        return each([](Wide a, Wide b) { return a | b; });
      case bit_xor:
        return each([](Wide a, Wide b) { return a ^ b; });
      case shift_left:
        return each([](Wide a, Wide b) { return Bits(b) < 64 ? Bits(a) << b : 0; });
      case shift_right:
        return each([](Wide a, Wide b) { return Bits(b) < 64 ? a >> b : a >> 63 >> 1; });
      case checked_index:
        return each([&](Wide a, Wide b) { return larger(0, fault.place(Index(a), Index(b))); });
      default:
        break;
    }
  } else if constexpr (std::is_same_v<Wide, double>) {
    if (needs_fractions(function)) return apply_to_fractions(function, result, count, arguments[0]);
  }
  switch (function) {
    case negate:
      return each_alone([](Wide a) { return scalar::negate(a); });
    case abs:
      return each_alone([](Wide a) { return scalar::is_negative(a) ? scalar::negate(a) : a + 0; });
    case sign:
      return each_alone([](Wide a) { return a > 0 ? 1 : scalar::is_negative(a) ? Wide(-1) : a; });
    case add:
    case multiply:
    case maximum:
    case minimum:
      return scalar::with_combiner<Wide>(function, each);
    case is_nan:
      return each_alone([](Wide a) { return std::isnan(a); });
    case subtract:
      return each([](Wide a, Wide b) { return scalar::subtract(a, b); });
    case divide:
      return each([](Wide a, Wide b) { return scalar::divide(a, b); });
    case remainder:
      return each([](Wide a, Wide b) { return scalar::remainder(a, b); });
    case truncated_remainder:
      return each([](Wide a, Wide b) { return scalar::truncated_remainder(a, b); });
    case power:
      return each([](Wide a, Wide b) { return scalar::power(a, b); });
    case equal:
      return each([](Wide a, Wide b) { return a == b; });
    case less:
      return each([](Wide a, Wide b) { return a < b; });
    case less_equal:
      return each([](Wide a, Wide b) { return a <= b; });
    case select:
      for (Index i = 0; i < count; ++i)
        arguments[0][i] = arguments[arguments[0][i] != 0 ? 1 : 2][i];
      return;
    default:
      return;
  }
}

DataType wide_type_for(ScalarFunction function, std::span<const ConstTensorView> inputs) {
  const bool has_fractions =
      std::ranges::any_of(inputs, [](const auto& input) { return !is_integer(input.type); });
  const bool needs_integers =
      function == ScalarFunction::bit_not ||
      (function >= ScalarFunction::bit_and && function <= ScalarFunction::checked_index);
  if (needs_integers && has_fractions)
    fail(name_of(function), " has a float argument, expected integers");
  // The compiler vectorises these in f32, and not in 64-bit integers.
  const auto fits_f32 = [](const auto& input) {
    return is_float(input.type) || element_bytes(input.type) <= 2;
  };
  if ((compares(function) || function == ScalarFunction::copy) &&
      std::ranges::all_of(inputs, fits_f32)) {
    return DataType::f32;
  }
  if (has_fractions || needs_fractions(function)) return DataType::f64;
  return inputs[function == ScalarFunction::select ? 1 : 0].type;
}

}  // namespace

const char* name_of(ScalarFunction function) {
  static constexpr std::array names = {
      "cast",     "negate",   "abs",        "sign",      "not",        "is_nan",      "floor",
      "ceil",     "round",    "sqrt",       "exp",       "expm1",      "log",         "log1p",
      "erf",      "sin",      "cos",        "tan",       "asin",       "acos",        "atan",
      "sinh",     "cosh",     "tanh",       "asinh",     "acosh",      "atanh",       "add",
      "subtract", "multiply", "divide",     "remainder", "fmod",       "power",       "maximum",
      "minimum",  "and",      "or",         "xor",       "shift_left", "shift_right", "index",
      "equal",    "less",     "less_equal", "select"};
  static_assert(names.size() == static_cast<std::size_t>(ScalarFunction::select) + 1);
  return names.at(static_cast<std::size_t>(function));
}

void apply_scalar(ScalarFunction function, DataType type, Index rows, Index columns,
                  const Matrix* matrices, const IndexFault& fault) {
  const int inputs = argument_count(function);
  const auto apply = [&]<class Wide>() {
    Wide arguments[3][wide_block];
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; column += wide_block) {
        const Index count = smaller(wide_block, columns - column);
        for (int i = 0; i < inputs; ++i)
          read_elements(matrices[i].from(row, column), count, arguments[i]);
        apply_to_block(function, matrices[inputs].type, count, arguments, fault);
        write_elements(arguments[0], count, matrices[inputs].from(row, column));
      }
    }
  };
  type == DataType::f32 ? apply.operator()<float>() : with_wide_type(type, apply);
}

ScalarCall::ScalarCall(const ScalarSpec& spec, std::span<const ConstTensorView> inputs,
                       const TensorView& output, int workers)
    : function_(spec.function) {
  if (std::ssize(inputs) != argument_count(function_)) {
    fail(name_of(function_), " has ", inputs.size(), " inputs, expected ",
         argument_count(function_));
  }
  for (const ConstTensorView& input : inputs) {
    if (!broadcasts_to(input.shape, output.shape)) {
      fail("an input has shape ", input.shape, ", expected one that broadcasts to ", output.shape);
    }
  }
  wide_type_ = wide_type_for(function_, inputs);
  loops_ = Loops(inputs, output);
  const bool calls_library = needs_fractions(function_) || function_ == ScalarFunction::power;
  tiling_ = Tiling((calls_library ? 40 : 3) * static_cast<double>(loops_.elements()), workers);
}

void ScalarCall::run(Worker& worker) const {
  worker.phase(tiling_.tiles, [&](Index tile) {
    loops_.for_each_matrix(tile, tiling_.tiles,
                           [&](Index rows, Index columns, const Matrix* matrices) {
                             apply_scalar(function_, wide_type_, rows, columns, matrices, fault_);
                           });
  });
}

}  // namespace treadle
