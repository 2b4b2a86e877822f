#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.hpp"
#include "open_calls.hpp"

namespace treadle::python {

/// Where a layer's tensors are among a call's arguments, for those that it has.
using Places = std::span<const std::optional<std::size_t>>;

/// With None for a tensor that has no place.
nanobind::tuple select(const nanobind::tuple& arguments, Places places);

/// What one call found in the registry, in flat arrays that the next call can check quickly. It
/// keeps nothing alive, and expires when any entry leaves the registry or any storage is marked.
class WeightLookup {
 public:
  WeightLookup();

  /// What `entries` hold for these tensors and this mode, if it is current. Otherwise null. It is
  /// for inference alone, so the tensors may have `requires_grad`.
  const PackedWeights* find(const nanobind::dict& entries, const nanobind::tuple& arguments,
                            Places places, nanobind::handle mode);

  /// Appends all that was found to `packed`, unless a tensor is another or has changed.
  bool recall(const nanobind::tuple& arguments, std::vector<PackedWeights>& packed) const;

  std::size_t count() const { return packed_.size(); }

 private:
  struct Source {
    std::size_t place;
    nanobind::handle counter;  ///< The attribute that counts its writes, if it has one.
    std::int64_t version;
  };

  std::uint64_t generation_;
  std::uint64_t layouts_ = 0;  ///< A hash.
  std::vector<Source> sources_;
  std::vector<OpenCall> writers_;
  std::vector<const PackedWeights*> packed_;
};

}  // namespace treadle::python
