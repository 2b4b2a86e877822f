// Tells whether frozen PyTorch tensors are still those that were packed. It runs on every call.
#include "frozen.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "array.hpp"
#include "bindings.hpp"
#include "torch_storage.hpp"

namespace treadle::python {
namespace {

constexpr std::int64_t uncounted = -1;

/// How many entries have ever left a registry. Guarded by the GIL.
std::uint64_t& freed_entries() {
  static std::uint64_t count = 0;
  return count;
}

/// Reading an attribute can let another thread run, so a check ends by comparing this.
std::uint64_t generation() { return freed_entries() + marks_set(); }

/// Addresses of data get reused, but an entry does not outlive its storages.
void hash_place(nb::handle tensor, std::uint64_t& hash) {
  const void* data = hash_layout(tensor, hash);
  mix_address(hash, data);
  mix_address(hash, storage_of(tensor));
}

/// A hash of the tensors' storages, addresses, types and layouts.
std::uint64_t place_of(const nb::tuple& tensors) {
  std::uint64_t hash = tensors.size();
  for (const nb::handle tensor : tensors) {
    if (tensor.is_none()) {
      mix(hash, 1);
    } else {
      hash_place(tensor, hash);
    }
  }
  return hash;
}

std::int64_t version_of(nb::handle tensor, nb::handle counter) {
  const nb::object version = nb::getattr(tensor, counter, nb::none());
  return version.is_none() ? uncounted : nb::cast<std::int64_t>(version);
}

/// The mark shows every write through PyTorch. The version also shows one through an address that
/// was kept, if the writer reports it as autograd asks.
bool is_unwritten(nb::handle tensor, nb::handle counter, std::int64_t version) {
  return is_marked(tensor) && (version == uncounted || version == version_of(tensor, counter));
}

bool has_any_returned(const std::vector<OpenCall>& calls) {
  return std::ranges::any_of(calls, &OpenCall::has_returned);
}

/// Packed weights, and the state of the tensors and the mode that they were packed from.
class Frozen {
 public:
  /// Made after the tensors are marked and before they are packed, so that a write in between is
  /// seen. `counter` names the attribute that counts writes, which tensors of inference mode lack.
  /// `writers` may be writing since before the mark, so the entry expires when one returns.
  Frozen(const nb::tuple& tensors, nb::str counter, nb::object mode, std::vector<OpenCall> writers)
      : place_(place_of(tensors)),
        writers_(std::move(writers)),
        counter_(std::move(counter)),
        mode_(std::move(mode)) {
    for (const nb::handle tensor : tensors) {
      const bool counted = !tensor.is_none() && !nb::cast<bool>(tensor.attr("is_inference")());
      versions_.push_back(counted ? version_of(tensor, counter_) : uncounted);
    }
  }

  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() { ++freed_entries(); }

  /// The entry in `entries`, which maps places to tuples of them, if it is current. Otherwise null.
  static const Frozen* find(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
    for (const nb::handle tensor : tensors) {
      if (!tensor.is_none() && !is_marked(tensor)) return nullptr;
    }
    const std::uint64_t before = generation();
    const nb::int_ place(place_of(tensors));
    const nb::object forms = entries.get(place, nb::tuple());
    for (const nb::handle entry : nb::cast<nb::tuple>(forms)) {
      const auto& frozen = nb::cast<const Frozen&>(entry);
      if (!frozen.mode_.equal(mode)) continue;
      // The entry must outlive `forms`.
      const bool is_current = frozen.is_current(tensors) && Py_REFCNT(forms.ptr()) > 1;
      return is_current && generation() == before ? &frozen : nullptr;
    }
    return nullptr;
  }

  bool has_same_weights(const Frozen& other) const { return versions_ == other.versions_; }

  std::uint64_t place() const { return place_; }
  const nb::object& mode() const { return mode_; }
  const nb::object& packed() const { return packed_; }
  void set_packed(nb::object packed) { packed_ = std::move(packed); }
  const std::vector<OpenCall>& writers() const { return writers_; }
  nb::handle counter() const { return counter_; }
  std::int64_t version(std::size_t index) const { return versions_[index]; }

 private:
  bool is_current(const nb::tuple& tensors) const {
    for (std::size_t index = 0; index < versions_.size(); ++index) {
      const nb::handle tensor = tensors[index];
      if (!tensor.is_none() && !is_unwritten(tensor, counter_, versions_[index])) return false;
    }
    return !has_any_returned(writers_);
  }

  std::uint64_t place_;
  std::vector<OpenCall> writers_;
  std::vector<std::int64_t> versions_;
  nb::str counter_;
  nb::object mode_;
  nb::object packed_ = nb::none();
};

nb::object find_packed(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
  const Frozen* entry = Frozen::find(entries, tensors, mode);
  return entry != nullptr ? entry->packed() : nb::none();
}

/// None too if one of the tensors is being trained.
nb::object find_untrained(const nb::dict& entries, const nb::tuple& tensors, nb::handle mode) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && requires_grad(tensor)) return nb::none();
  }
  return find_packed(entries, tensors, mode);
}

}  // namespace

WeightLookup::WeightLookup() : generation_(generation()) {}

const PackedWeights* WeightLookup::find(const nb::dict& entries, const nb::tuple& arguments,
                                        Places places, nb::handle mode) {
  const Frozen* entry = Frozen::find(entries, select(arguments, places), mode);
  if (entry == nullptr) return nullptr;
  for (std::size_t index = 0; index < places.size(); ++index) {
    const auto& place = places[index];
    if (!place) continue;
    sources_.push_back({*place, entry->counter(), entry->version(index)});
    hash_place(items_of(arguments)[*place], layouts_);
  }
  for (const OpenCall& call : entry->writers()) {
    if (std::ranges::find(writers_, call) == writers_.end()) writers_.push_back(call);
  }
  return packed_.emplace_back(&nb::cast<const PackedWeights&>(entry->packed()));
}

bool WeightLookup::recall(const nb::tuple& arguments, std::vector<PackedWeights>& packed) const {
  std::uint64_t layouts = 0;
  for (const Source& source : sources_) {
    const nb::handle tensor = items_of(arguments)[source.place];
    if (generation_ != generation() || !is_unwritten(tensor, source.counter, source.version)) {
      return false;
    }
    hash_place(tensor, layouts);
  }
  if (layouts != layouts_ || has_any_returned(writers_) || generation_ != generation())
    return false;
  for (const PackedWeights* weights : packed_) __builtin_prefetch(weights);
  packed.reserve(packed_.size());
  for (const PackedWeights* weights : packed_) {
    __builtin_prefetch(packed.emplace_back(*weights).bytes().data());  // Its tag is checked next.
  }
  return true;
}

nb::tuple select(const nb::tuple& arguments, Places places) {
  nb::list listed;
  for (const auto& place : places)
    listed.append(place ? nb::handle(arguments[*place]) : nb::none());
  return nb::tuple(listed);
}

void bind_frozen(nb::module_& module) {
  nb::class_<Frozen>(module, "Frozen")
      .def(nb::init<const nb::tuple&, nb::str, nb::object, std::vector<OpenCall>>())
      .def_prop_ro("place", &Frozen::place)
      .def_prop_ro("mode", &Frozen::mode)
      .def_prop_rw("packed", &Frozen::packed, &Frozen::set_packed)
      .def("has_same_weights", &Frozen::has_same_weights);
  module.def("find_packed", &find_packed);
  module.def("find_untrained", &find_untrained);
}

}  // namespace treadle::python
