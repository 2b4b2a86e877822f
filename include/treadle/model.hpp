// Whole models, from ONNX files.
//
//   const treadle::Model model = treadle::Model::load("model.onnx");
//   treadle::Session session(model);  // One for each thread.
//   const auto outputs = session.run({{pixels.data(), {1, 3, 224, 224}}});
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct ModelOptions {
  /// Of the layers whose weights are float constants.
  Quantize quantize = Quantize::none;
  /// Products of f32 may be rounded to bf16, on a CPU that has instructions for it.
  bool fast_math = false;
  /// The most that a call uses, unless its context says otherwise. 0 means all of the executor's,
  /// or else OpenMP's count, within the process's affinity and its container's CPU quota at load.
  int threads = 0;
};

/// An input or an output, as the file describes it.
struct TensorInfo {
  struct Axis {
    Index size;        ///< -1 if it depends on the call.
    std::string name;  ///< It may be empty.
  };

  std::string name;
  DataType type;
  bool has_shape;  ///< Some files leave even the rank open.
  std::vector<Axis> shape;
};

struct StepTime {
  std::string label;      ///< Of the node, or of the first of those that were fused.
  std::string operation;  ///< Such as "conv + batch_norm + residual + relu".
  std::string kernel;
  Dims shape;  ///< Of its first output.
  double seconds = 0;
};

/// Immutable and cheap to copy. It owns its weights, and any number of threads can share it.
class TREADLE_API Model {
 public:
  /// Both throw Error with all that is not supported, or with what is wrong with the file. The
  /// context's threads read and pack the weights.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {},
                    const Context& context = {});
  static Model load(std::span<const std::byte> bytes, const ModelOptions& options = {},
                    const Context& context = {});

  std::span<const TensorInfo> inputs() const;
  std::span<const TensorInfo> outputs() const;
  const std::map<std::string, std::string>& metadata() const;

 private:
  friend class Session;
  struct Loaded;

  explicit Model(std::shared_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<Loaded> loaded_;
};

/// Runs a model, one call at a time. It keeps its memory and the plan of its last shapes, so a call
/// of those again plans nothing and allocates nothing.
class TREADLE_API Session {
 public:
  explicit Session(const Model& model);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// The inputs are in the order of `Model::inputs`, with any strides. The outputs are dense, and
  /// last until the session's next call, which may take them as inputs. The context's scratch is
  /// not used.
  std::span<const ConstTensorView> run(std::span<const ConstTensorView> inputs,
                                       const Context& context = {});
  std::span<const ConstTensorView> run(std::initializer_list<ConstTensorView> inputs,
                                       const Context& context = {}) {
    return run(std::span(inputs), context);
  }

  /// Runs it, and times each step.
  std::vector<StepTime> profile(std::span<const ConstTensorView> inputs,
                                const Context& context = {});

  /// For a decoder, whose outputs include its inputs of keys and values with more positions after
  /// them. Those outputs then have gaps between their heads, as their strides say, and must not be
  /// written. A call that takes one as its input appends to it, and copies none of its past.
  void grow_caches_in_place();
  /// Keeps such an output of the last call valid for as long as it is held, in any session of the
  /// model. Null for any other output.
  std::shared_ptr<const void> cache_memory(std::size_t output) const;

  /// A long run calls `check` on the caller's thread about every 50 ms. It throws to stop the run.
  void set_interruption(std::function<void()> check);

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace treadle
