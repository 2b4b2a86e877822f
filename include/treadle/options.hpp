// The choices that the specs of all operators share.
#pragma once

#include <bit>
#include <cstdint>

namespace treadle {

/// How the factors of a product are multiplied. Sums are always f32.
enum class Math : std::uint8_t {
  f32,   ///< As they are given.
  bf16,  ///< Rounded to bf16 first, on every CPU. Choose it for bf16 tensors too: it is the
         ///< fastest.
  fast,  ///< Fast-math: may be rounded to bf16, but only on a CPU that has bf16 instructions.
  f16,   ///< Rounded to f16 first, on every CPU. Tensors that are all f16 need no rounding.
};

/// Whether Treadle quantises a layer. Its tensors keep their types, and no calibration is needed.
enum class Quantize : std::uint8_t {
  none,
  /// `pack` rounds the weights to 8 bits, and each call its input. It is for forward passes on
  /// packed weights. A layer that would gain neither time nor memory on this CPU stays in float.
  int8,
  /// The same, but a `Linear` keeps its weights in 4 bits. One of 30,000 outputs or more, such as a
  /// language model's last, takes int8, and so do `Conv` and `Rnn`.
  int4,
};

/// What the integers of a host's tensor stand for: value = scale * (integer - zero_point).
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
};

enum class Pass : std::uint8_t { forward, backward };

/// What a recurrent layer computes at each step. `tanh` and `relu` are Elman's cell.
enum class Cell : std::uint8_t { lstm, gru, tanh, relu };

/// A function that an operator applies to each result while it is still in the cache.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    relu,
    clamp,
    gelu,
    gelu_tanh,
    silu,
    tanh,
    sigmoid,
    leaky_relu,
    hardswish,
    hardsigmoid
  };

  Kind kind = Kind::none;
  float min = 0;  ///< Of `clamp` alone.
  float max = 0;
  float slope = 0;  ///< Of `leaky_relu` alone, below zero.

  static constexpr Activation relu() { return {.kind = Kind::relu}; }
  static constexpr Activation clamp(float min, float max) { return {Kind::clamp, min, max}; }
  static constexpr Activation gelu() { return {.kind = Kind::gelu}; }
  static constexpr Activation gelu_tanh() { return {.kind = Kind::gelu_tanh}; }
  static constexpr Activation silu() { return {.kind = Kind::silu}; }
  static constexpr Activation tanh() { return {.kind = Kind::tanh}; }
  static constexpr Activation sigmoid() { return {.kind = Kind::sigmoid}; }
  static constexpr Activation leaky_relu(float slope = 0.01F) {
    return {.kind = Kind::leaky_relu, .slope = slope};
  }
  static constexpr Activation hardswish() { return {.kind = Kind::hardswish}; }
  static constexpr Activation hardsigmoid() { return {.kind = Kind::hardsigmoid}; }

  /// Bounds are compared by their bits, since a clamp to 0 and one to -0 give different results.
  constexpr bool operator==(const Activation& other) const {
    const auto bits = [](float bound) { return std::bit_cast<std::uint32_t>(bound); };
    return kind == other.kind && bits(min) == bits(other.min) && bits(max) == bits(other.max) &&
           bits(slope) == bits(other.slope);
  }
};

}  // namespace treadle
