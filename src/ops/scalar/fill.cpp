#include "ops/scalar/fill.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "ops/scalar/elements.hpp"

namespace treadle {
namespace {

Matrix checked_vector(const TensorView& output) {
  check_tensor({"output", output}, {output.shape[0]}, output.type);
  return {as_bytes(output.data), output.type, 0, output.strides[0]};
}

/// SplitMix64's value at that place.
std::uint64_t random_bits(std::uint64_t key, std::uint64_t place) {
  std::uint64_t bits = key + (place + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace

IntegersCall::IntegersCall(std::vector<Index> values, const TensorView& output)
    : values_(std::move(values)), output_(checked_vector(output)), count_(output.shape[0]) {
  if (!values_.empty()) check_tensor({"output", output}, {std::ssize(values_)}, output.type);
}

void IntegersCall::run(Worker& worker) const {
  worker.phase(1, [&](Index) {
    if (!values_.empty()) return write_elements(values_.data(), count_, output_);
    Index values[wide_block];
    for (Index first = 0; first < count_; first += wide_block) {
      const Index count = smaller(wide_block, count_ - first);
      std::iota(values, values + count, first);
      write_elements(values, count, output_.from(0, first));
    }
  });
}

RandomCall::RandomCall(const RandomSpec& spec, const TensorView& output, int workers)
    : is_normal_(spec.is_normal),
      key_(spec.seed ? *spec.seed : fresh_seed()),
      output_(checked_vector(output)),
      count_(output.shape[0]),
      tiling_((is_normal_ ? 30 : 4) * double(count_), workers) {}

void RandomCall::run(Worker& worker) const {
  worker.phase(1, [&](Index) { key_ = random_bits(key_, ~std::uint64_t{0}); });
  worker.phase(tiling_.tiles, [&](Index tile) {
    const Range part = even_part(count_, tiling_.tiles, tile, wide_block);
    double values[wide_block];
    for (Index first = part.begin; first < part.end; first += wide_block) {
      const Index count = smaller(wide_block, part.end - first);
      for (Index i = 0; i < count; i += 2) {
        const std::uint64_t bits = random_bits(key_, first + i);
        const float u = float(bits >> 40) * 0x1p-24F;
        const float v = float(bits & 0xffffffU) * 0x1p-24F;
        // Box and Muller's transform.
        const float radius = is_normal_ ? std::sqrt(-2 * std::log(1 - u)) : 0;
        const float angle = 2 * std::numbers::pi_v<float> * v;
        values[i] = is_normal_ ? radius * std::cos(angle) : u;
        values[i + 1] = is_normal_ ? radius * std::sin(angle) : v;
      }
      write_elements(values, count, output_.from(0, first));
    }
  });
}

}  // namespace treadle
