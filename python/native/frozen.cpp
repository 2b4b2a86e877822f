// Tells whether frozen PyTorch tensors are still those that were packed. It runs on every call.
#include "frozen.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <utility>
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

/// The data may be misaligned.
template <class Bits>
Index load(const void* data, Index offset) {
  Bits bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(data) + offset * Index{sizeof bits},
              sizeof bits);
  return bits;
}

void append_samples(const TensorView& view, Words& words) {
  if (std::ranges::find(view.shape, 0) != view.shape.end()) return;
  std::array<Index, sample_count> samples{};  // First their offsets, then their bits.
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const auto size = static_cast<std::uint64_t>(view.shape[axis]);
    for (std::uint32_t sample = 0; sample < sample_count; ++sample) {
      const std::uint32_t fraction = sample * sample_steps[axis];
      samples[sample] += static_cast<Index>(fraction * size >> 32) * view.strides[axis];
    }
  }
  for (Index& sample : samples) {
    sample = view.type == DataType::f32 ? load<std::uint32_t>(view.data, sample)
                                        : load<std::uint16_t>(view.data, sample);
  }
  words.insert(words.end(), samples.begin(), samples.end());
}

/// The tensors' addresses, types and layouts, then samples of their values.
struct Fingerprint {
  explicit Fingerprint(const nb::tuple& tensors) {
    constexpr int usual_rank = 4;
    words.reserve(tensors.size() * (3 + 2 * usual_rank + sample_count));
    for (const nb::handle tensor : tensors) {
      const Array array = Array::stored(tensor, "a frozen tensor");
      const TensorView& view = array.view();
      const std::size_t start = words.size();
      words.insert(words.end(), {reinterpret_cast<std::intptr_t>(view.data),
                                 static_cast<std::int64_t>(view.type), view.shape.rank()});
      words.insert(words.end(), view.shape.begin(), view.shape.end());
      words.insert(words.end(), view.strides.begin(), view.strides.end());
      const std::string_view layout(reinterpret_cast<const char*>(&words[start]),
                                    (words.size() - start) * sizeof(std::int64_t));
      place = place * 31 + std::hash<std::string_view>()(layout);
      if (view.given()) append_samples(view, words);
    }
  }

  Words words;
  std::size_t place = 0;  ///< A hash of all but the samples.
};

/// Packed weights, and the state of the tensors and the mode that they were packed from.
class Frozen {
 public:
  /// `version` names the attribute that counts writes, which tensors of inference mode lack.
  Frozen(const nb::tuple& tensors, nb::str version, nb::object mode, nb::object packed)
      : fingerprint_(tensors),
        storage_(storage_of(tensors[0])),
        version_(std::move(version)),
        mode_(std::move(mode)),
        packed_(std::move(packed)) {
    for (const nb::handle tensor : tensors) {
      const bool counted = !tensor.is_none() && !nb::cast<bool>(tensor.attr("is_inference")());
      versions_.push_back(counted ? version_of(tensor) : uncounted);
    }
  }

  std::size_t place() const { return fingerprint_.place; }

  /// The packed weights in `entries`, which maps places to tuples of `Frozen`, if they are current.
  /// Otherwise None.
  static nb::object find(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
    const Fingerprint fingerprint(tensors);
    const nb::object forms = entries.get(nb::int_(fingerprint.place), nb::tuple());
    for (const nb::handle entry : nb::cast<nb::tuple>(forms)) {
      const auto& frozen = nb::cast<const Frozen&>(entry);
      if (!frozen.mode_.equal(mode)) continue;
      const bool current = frozen.fingerprint_.words == fingerprint.words &&
                           frozen.storage_ == storage_of(tensors[0]) && frozen.untouched(tensors);
      return current ? frozen.packed_ : nb::none();
    }
    return nb::none();
  }

  bool has_same_weights(const Frozen& other) const {
    return fingerprint_.words == other.fingerprint_.words && storage_ == other.storage_ &&
           versions_ == other.versions_;
  }

  const nb::object& mode() const { return mode_; }

 private:
  static constexpr std::int64_t uncounted = -1;

  /// Addresses get reused, but PyTorch keeps one Python object for the life of each storage.
  static const void* storage_of(nb::handle tensor) {
    static const nb::handle untyped_storage = intern("untyped_storage");
    return tensor.attr(untyped_storage)().ptr();
  }

  std::int64_t version_of(nb::handle tensor) const {
    const nb::object version = nb::getattr(tensor, version_, nb::none());
    return version.is_none() ? uncounted : nb::cast<std::int64_t>(version);
  }

  bool untouched(const nb::tuple& tensors) const {
    for (std::size_t index = 0; index < versions_.size(); ++index) {
      const nb::handle tensor = tensors[index];
      if (tensor.is_none()) continue;
      if (versions_[index] != uncounted && versions_[index] != version_of(tensor)) return false;
    }
    return true;
  }

  Fingerprint fingerprint_;
  const void* storage_;
  Words versions_;
  nb::str version_;
  nb::object mode_;
  nb::object packed_;
};

/// None too if one of the tensors is being trained.
nb::object find_packed(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && requires_grad(tensor)) return nb::none();
  }
  return Frozen::find(entries, tensors, mode);
}

}  // namespace

nb::object find_for_inference(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
  return Frozen::find(entries, tensors, mode);
}

void bind_frozen(nb::module_& module) {
  nb::class_<Frozen>(module, "Frozen")
      .def(nb::init<const nb::tuple&, nb::str, nb::object, nb::object>())
      .def_prop_ro("place", &Frozen::place)
      .def_prop_ro("mode", &Frozen::mode)
      .def("has_same_weights", &Frozen::has_same_weights);
  module.def("find_packed", &find_packed);
}

}  // namespace treadle::python
