// A cheap summary of frozen PyTorch tensors, which tells when they must be packed again.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "array.hpp"
#include "bindings.hpp"

namespace treadle::python {
namespace {

using Words = std::vector<std::int64_t>;

/// Each sample is a likely cache miss, so there are few: enough to see a write to a whole tensor.
constexpr int sample_count = 16;

/// The samples step through each axis by the fraction of a different prime's root. That spreads
/// them evenly, and keeps them off any one row, column or diagonal. In units of 2^-32.
constexpr std::array<std::uint32_t, Dims::max_rank> sample_steps = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

void append_samples(const TensorView& view, Words& words) {
  if (std::ranges::find(view.shape, 0) != view.shape.end()) return;
  for (std::uint32_t sample = 0; sample < sample_count; ++sample) {
    Index offset = 0;
    for (int axis = 0; axis < view.shape.rank(); ++axis) {
      const std::uint32_t fraction = sample * sample_steps[axis];
      const auto size = static_cast<std::uint64_t>(view.shape[axis]);
      offset += static_cast<Index>(fraction * size >> 32) * view.strides[axis];
    }
    words.push_back(view.type == DataType::f32
                        ? std::bit_cast<std::int32_t>(static_cast<const float*>(view.data)[offset])
                        : static_cast<const BFloat16*>(view.data)[offset].bits);
  }
}

nb::bytes to_bytes(const Words& words) {
  return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
}

/// Returns the place, which names the tensors while their storages live, and their state.
nb::tuple fingerprint(const nb::tuple& tensors) {
  static const nb::handle untyped_storage = intern("untyped_storage");
  static const nb::handle storage_offset = intern("storage_offset");
  Words place;
  Words state;
  place.reserve(tensors.size() * (3 + 2 * Dims::max_rank));
  state.reserve(tensors.size() * (2 + sample_count));
  for (const nb::handle tensor : tensors) {
    if (tensor.is_none()) {
      place.push_back(0);
      continue;
    }
    const Array array = Array::input(tensor, "a frozen tensor");
    const TensorView& view = array.view();
    // PyTorch keeps one Python object for each storage, for as long as the storage lives.
    place.push_back(reinterpret_cast<std::intptr_t>(tensor.attr(untyped_storage)().ptr()));
    place.push_back(nb::cast<std::int64_t>(tensor.attr(storage_offset)()));
    place.push_back(view.shape.rank());
    place.insert(place.end(), view.shape.begin(), view.shape.end());
    place.insert(place.end(), view.strides.begin(), view.strides.end());
    state.push_back(reinterpret_cast<std::intptr_t>(view.data));
    state.push_back(static_cast<std::int64_t>(view.type));
    append_samples(view, state);
  }
  return nb::make_tuple(to_bytes(place), to_bytes(state));
}

}  // namespace

void bind_fingerprint(nb::module_& module) { module.def("fingerprint", &fingerprint); }

}  // namespace treadle::python
