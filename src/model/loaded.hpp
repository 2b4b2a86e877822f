#pragma once

#include "model/caches.hpp"
#include "model/segments.hpp"

namespace treadle {

struct Model::Loaded {
  /// `file` is the one that `bytes` maps, or null.
  Loaded(std::string_view bytes, const std::shared_ptr<const File>& file,
         const ModelOptions& options, const Context& context);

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
