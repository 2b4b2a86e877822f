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

/// A model has many vectors, so each gives only this many samples, from its two ends.
constexpr int vector_sample_count = 8;

/// The data may be misaligned.
std::uint32_t load(const void* address, DataType type) {
  std::uint32_t bits = 0;
  if (type == DataType::f32) {
    std::memcpy(&bits, address, sizeof(float));
  } else {
    std::memcpy(&bits, address, sizeof(BFloat16));
  }
  return bits;
}

Index sample_offset(const TensorView& view, int sample) {
  if (view.shape.rank() == 1) {
    const Index last = view.shape[0] - 1;
    const Index inward = std::min<Index>(sample / 2, last);
    return (sample % 2 == 0 ? inward : last - inward) * view.strides[0];
  }
  Index offset = 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const std::uint32_t fraction = static_cast<std::uint32_t>(sample) * sample_steps[axis];
    const auto size = static_cast<std::uint64_t>(view.shape[axis]);
    offset += static_cast<Index>(fraction * size >> 32) * view.strides[axis];
  }
  return offset;
}

/// Calls `visit(address)` for each sampled element.
template <class Visit>
void for_each_sample(const TensorView& view, const Visit& visit) {
  if (!view.given() || std::ranges::find(view.shape, 0) != view.shape.end()) return;
  const Index bytes = view.type == DataType::f32 ? sizeof(float) : sizeof(BFloat16);
  const int count = view.shape.rank() > 1 ? sample_count : vector_sample_count;
  for (int sample = 0; sample < count; ++sample) {
    visit(static_cast<const std::byte*>(view.data) + sample_offset(view, sample) * bytes);
  }
}

/// How many entries have ever left a registry. Guarded by the GIL.
std::uint64_t& freed_entries() {
  static std::uint64_t count = 0;
  return count;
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
      for_each_sample(view, [&](const void* at) { words.push_back(load(at, view.type)); });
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

  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() { ++freed_entries(); }

  std::size_t place() const { return fingerprint_.place; }

  /// The entry in `entries`, which maps places to tuples of them, if it is current. Otherwise null.
  static const Frozen* find(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
    const Fingerprint fingerprint(tensors);
    const nb::object forms = entries.get(nb::int_(fingerprint.place), nb::tuple());
    for (const nb::handle entry : nb::cast<nb::tuple>(forms)) {
      const auto& frozen = nb::cast<const Frozen&>(entry);
      if (!frozen.mode_.equal(mode)) continue;
      const bool current = frozen.fingerprint_.words == fingerprint.words &&
                           frozen.storage_ == storage_of(tensors[0]) && frozen.untouched(tensors);
      return current ? &frozen : nullptr;
    }
    return nullptr;
  }

  bool has_same_weights(const Frozen& other) const {
    return fingerprint_.words == other.fingerprint_.words && storage_ == other.storage_ &&
           versions_ == other.versions_;
  }

  const nb::object& mode() const { return mode_; }
  const nb::object& packed() const { return packed_; }

  /// The attribute that counts the writes to one of its tensors, or null.
  nb::handle counter(std::size_t index) const {
    return versions_[index] == uncounted ? nb::handle() : nb::handle(version_);
  }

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
  const Frozen* entry = Frozen::find(entries, tensors, mode);
  return entry != nullptr ? entry->packed() : nb::none();
}

}  // namespace

Findings::Findings() : freed_entries_(freed_entries()) {}

const PackedWeights* Findings::find(const nb::dict& entries, const nb::tuple& arguments,
                                    Places places, nb::handle mode) {
  const nb::tuple tensors = select(arguments, places);
  const Frozen* entry = Frozen::find(entries, tensors, mode);
  if (entry == nullptr) return nullptr;
  for (std::size_t index = 0; index < places.size(); ++index) {
    const auto& place = places[index];
    if (!place) continue;
    hash_source(sources_.emplace_back(Source{*place, entry->counter(index)}), arguments, hash_);
    const TensorView view = Array::stored(tensors[index], "a frozen tensor").view();
    for_each_sample(
        view, [&](const void* at) { samples_.push_back({at, load(at, view.type), view.type}); });
  }
  return packed_.emplace_back(&nb::cast<const PackedWeights&>(entry->packed()));
}

bool Findings::recall(const nb::tuple& arguments, std::vector<PackedWeights>& packed) const {
  if (freed_entries_ != freed_entries()) return false;
  std::uint64_t hash = 0;
  for (const Source& source : sources_) hash_source(source, arguments, hash);
  // Only now are the addresses known to be those of living tensors.
  if (hash != hash_ || freed_entries_ != freed_entries()) return false;
  for (const PackedWeights* weights : packed_) __builtin_prefetch(weights);
  // With no branch on a sample, their cache misses overlap.
  std::uint32_t changes = 0;
  for (const Sample& sample : samples_) changes |= load(sample.address, sample.type) ^ sample.bits;
  if (changes != 0) return false;
  packed.reserve(packed_.size());
  for (const PackedWeights* weights : packed_) {
    __builtin_prefetch(packed.emplace_back(*weights).bytes().data());  // Its tag is checked next.
  }
  return true;
}

void Findings::hash_source(const Source& source, const nb::tuple& arguments, std::uint64_t& hash) {
  const nb::handle tensor = items_of(arguments)[source.place];
  const void* data = hash_layout(tensor, hash);
  mix(hash, reinterpret_cast<std::uintptr_t>(data));
  mix(hash, reinterpret_cast<std::uintptr_t>(tensor.ptr()));
  if (!source.counter.is_valid()) return;
  const nb::object version = nb::getattr(tensor, source.counter, nb::none());
  mix(hash, version.is_none() ? 0 : nb::cast<std::uint64_t>(version) + 1);
}

nb::tuple select(const nb::tuple& arguments, Places places) {
  nb::list listed;
  for (const auto& place : places)
    listed.append(place ? nb::handle(arguments[*place]) : nb::none());
  return nb::tuple(listed);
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
