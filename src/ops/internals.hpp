#pragma once

namespace treadle {

/// The way from a public operator to what it knows, for the floors above.
struct Internals {
  template <class Layer>
  static const auto& of(const Layer& layer) {
    return *layer.operator_;
  }
};

}  // namespace treadle
