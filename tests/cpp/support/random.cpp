#include "support/random.hpp"

#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

#include "support/reference.hpp"

namespace treadle::test {

// SplitMix64.
std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

Index Random::between(Index low, Index high) {
  return low + static_cast<Index>(next() % static_cast<std::uint64_t>(high - low + 1));
}

Values Random::values(Index count, double deviation) {
  const double step = deviation * std::numbers::sqrt3 * 0x1p-63;
  Values result(count);
  for (double& value : result) value = static_cast<double>(static_cast<Index>(next())) * step;
  return result;
}

Values Random::integers(Index count, Index limit) {
  Values result(count);
  for (double& value : result) value = static_cast<double>(between(-limit, limit));
  return result;
}

Values Random::bits(Index count) {
  Values result(count);
  for (double& value : result) value = static_cast<double>(between(0, 1));
  return result;
}

Activation Random::activation() {
  return one_in(4) ? Activation{} : activations[between(0, std::ssize(activations) - 1)];
}

int Random::workers() {
  const auto number = static_cast<int>(between(0, 159));
  return number < 64 ? number + 1 : std::array{1, 2, 3, 4, 8, 64}[number % 6];
}

Index Random::size() {
  if (one_in(40)) return 0;
  switch (between(0, 9)) {
    case 0:
      return 1;
    case 1:
    case 2:
      return between(2, 8);
    case 3:
      return between(9, 40);
    case 4:
    case 5:
      return 16 * between(1, 8) + between(-1, 1);
    case 6:
      return 64 * between(1, 6) + between(-1, 1);
    case 7:
      return between(41, 500);
    case 8:
      return 512 * between(1, 3) + between(-2, 40);
    default:
      return 4096 * between(1, 2) + between(-2, 600);
  }
}

ProductShape Random::product_shape(Index max_multiply_adds) {
  while (true) {
    const ProductShape shape{size(), size(), size()};
    // A thin product costs more in filling and checking its tensors than in multiplying.
    const auto cost = [](Index length) { return std::max<Index>(length, 16); };
    if (cost(shape.rows) * cost(shape.depth) * cost(shape.columns) <= max_multiply_adds) {
      return shape;
    }
  }
}

Dims Random::strides(const Dims& shape) {
  Dims result = dense_strides(shape);
  if (one_in(2)) return result;

  Dims order = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    order[axis] = axis;
    std::swap(order[axis], order[static_cast<int>(between(0, axis))]);
  }
  Index step = one_in(6) ? between(2, 3) : 1;
  for (const Index entry : order) {
    const auto axis = static_cast<int>(entry);
    result[axis] = one_in(6) ? -step : step;
    step = step * std::max<Index>(shape[axis], 1) + (one_in(2) ? between(1, 17) : 0);
    if (shape[axis] == 1 && one_in(2)) result[axis] = pick<Index>({0, 1, -7, 64, 1'000'003});
  }
  return result;
}

Tensor Random::output(const Dims& shape, DataType type) {
  return {shape, type, strides(shape), edge()};
}

Tensor Random::input(const Dims& shape, DataType type, double deviation) {
  Dims steps = strides(shape);
  // A long sum of equal terms rounds the same way at each step, and its size is not the typical.
  const auto axis = static_cast<int>(between(0, shape.rank() - 1));
  if (one_in(10) && shape[axis] <= 130) steps[axis] = 0;
  return Tensor(shape, type, steps, edge()).assign(values(element_count(shape), deviation));
}

}  // namespace treadle::test
