#pragma once

#include <memory>

namespace treadle {

/// The way from a public operator to what it knows, for the floors above.
struct Internals {
  template <class Layer>
  static const auto& of(const Layer& layer) {
    return *layer.operator_;
  }

  /// That layer, with an option that its spec does not offer.
  template <class Layer, class Option>
  static Layer with(Layer layer, const Option& option) {
    layer.operator_ = std::make_shared<const typename Layer::Operator>(layer.spec(), option);
    return layer;
  }
};

}  // namespace treadle
