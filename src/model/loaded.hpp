#pragma once

#include "model/caches.hpp"
#include "model/segments.hpp"
#include "onnx/weights.hpp"

namespace treadle {

struct Model::Loaded {
  Loaded(std::string_view bytes, onnx::WeightReader&& weights, const ModelOptions& options,
         const Context& context);

  /// Compiles for made-up sizes, which packs the weights and finds what is not supported.
  void rehearse(const Context& context);

  /// With the model's threads if it names none, and without scratch.
  Context context_for(const Context& given) const;

  ModelOptions options;
  int cpus;  ///< That the process could use when it loaded the model.
  onnx::Script script;
  Segments segments;
  Caches caches;
};

}  // namespace treadle
