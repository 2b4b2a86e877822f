#pragma once

#include "model/segments.hpp"

namespace treadle {

struct Model::Loaded {
  /// `file` is the one that `bytes` maps, or null.
  Loaded(std::string_view bytes, const std::shared_ptr<const File>& file,
         const ModelOptions& options, const Context& context);

  /// Compiles for made-up sizes, which packs the weights and finds what is not supported.
  void rehearse(const Context& context);

  ModelOptions options;
  onnx::Script script;
  Segments segments;
};

/// With the model's threads if it names none, and without scratch.
Context context_for(const ModelOptions& options, const Context& given);

}  // namespace treadle
