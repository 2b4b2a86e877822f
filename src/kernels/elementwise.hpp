// One instruction of a chain, over a block that stays in L1.
#pragma once

#include "kernels/access.hpp"
#include "kernels/application.hpp"
#include "kernels/functions.hpp"

namespace treadle::kernels {

template <class Isa>
class Elementwise {
  using Vec = typename Isa::Vec;
  using F = Functions<Isa>;
  using enum Function;

 public:
  static void apply(const Application& step) {
    switch (step.function) {
      case round_to_bf16:
        return run<round_to_bf16>(step);
      case round_to_f16:
        return run<round_to_f16>(step);
      case negate:
        return run<negate>(step);
      case abs:
        return run<abs>(step);
      case sqrt:
        return run<sqrt>(step);
      case exp:
        return run<exp>(step);
      case log:
        return run<log>(step);
      case erf:
        return run<erf>(step);
      case add:
        return run<add>(step);
      case subtract:
        return run<subtract>(step);
      case multiply:
        return run<multiply>(step);
      case divide:
        return run<divide>(step);
      case maximum:
        return run<maximum>(step);
      case minimum:
        return run<minimum>(step);
      case less:
        return run<less>(step);
      default:
        return run<select>(step);
    }
  }

 private:
  template <Function Which>
  TREADLE_INLINE static Vec evaluate(Vec x, Vec y, Vec z) {
    if constexpr (Which == round_to_bf16) return round_to<Isa, DataType::bf16>(x);
    if constexpr (Which == round_to_f16) return round_to<Isa, DataType::f16>(x);
    if constexpr (Which == negate) return -x;
    if constexpr (Which == abs) return F::abs(x);
    if constexpr (Which == sqrt) return F::sqrt(x);
    if constexpr (Which == exp) return F::exp(x);
    if constexpr (Which == log) return F::log(x);
    if constexpr (Which == erf) return F::erf(x);
    if constexpr (Which == add) return x + y;
    if constexpr (Which == subtract) return x - y;
    if constexpr (Which == multiply) return x * y;
    if constexpr (Which == divide) return x / y;
    // Of 0 and -0, these give what the vector loops of PyTorch do: on x86, the second.
    if constexpr (Which == maximum) return x != x ? x : Isa::at_least(y, x);  // NOLINT
    if constexpr (Which == minimum) return x != x ? x : Isa::at_most(y, x);   // NOLINT
    if constexpr (Which == less) return x < y ? Isa::splat(1) : Vec{};
    return x != 0 ? y : z;
  }

  template <Function Which>
  static void run(const Application& step) {
    constexpr int arguments = argument_count(Which);
    const Operand x = step.arguments[0];
    const Operand y = step.arguments[1];
    const Operand z = step.arguments[2];
    float* result = step.result;
    for_each_vector<Isa>(step.count, [&](Index i, Index count) TREADLE_LAMBDA {
      const auto read = [&](const Operand& operand, int place) TREADLE_LAMBDA {
        return place < arguments ? load<Isa>(operand.data + i * operand.step, count) : Vec{};
      };
      store<Isa>(result + i, evaluate<Which>(read(x, 0), read(y, 1), read(z, 2)), count);
    });
  }
};

}  // namespace treadle::kernels
