// Tensors whose values are known while a graph is built. Views of one share its storage.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "treadle/context.hpp"
#include "treadle/tensor.hpp"

namespace treadle::graph {

struct QuantizedValues;

/// Whoever builds graphs from it must do so one at a time.
class Storage {
 public:
  /// Fills the memory, or throws Error.
  using Fill = std::function<void(std::span<std::byte>, const Context&)>;

  /// Uninitialised.
  explicit Storage(Index bytes);
  /// It has no memory until someone reads it, and can be released. With a `source`, it is of the
  /// f32 values that those integers stand for.
  Storage(Index bytes, Fill fill, std::shared_ptr<const QuantizedValues> source = {});

  /// Null unless it was made from integers.
  const QuantizedValues* quantized() const { return quantized_.get(); }

  Index bytes() const { return bytes_; }
  /// It stays for as long as the result is kept.
  std::shared_ptr<std::byte> memory(const Context& context = {.threads = 1});
  /// Whether it has had memory, now or before a release.
  bool was_read() const { return was_read_; }
  /// Frees the memory, unless it cannot be read again or someone keeps it.
  void release();

  /// Equal for two that are sure to hold the same bytes, so that they share their packed forms.
  const std::string& identity();

 private:
  Index bytes_;
  Fill fill_;
  bool was_read_ = false;
  std::shared_ptr<std::byte> kept_;
  std::weak_ptr<std::byte> lent_;
  std::string identity_;
  std::shared_ptr<const QuantizedValues> quantized_;
};

struct Constant {
  /// A view, and what keeps its memory.
  struct Loaded {
    TensorView view;
    std::shared_ptr<std::byte> memory;
  };

  /// Uninitialised, unless it has a `fill`.
  static Constant dense(DataType type, const Dims& shape, Storage::Fill fill = {});

  Loaded load(const Context& context = {.threads = 1}) const;

  std::shared_ptr<Storage> storage;
  TensorView layout;  ///< Without data.
  Index offset = 0;   ///< In elements.
};

/// Dense integers, with one scale and zero point, or one of each for every place along an axis.
struct QuantizedValues {
  Constant integers;
  Constant scales;
  Constant zero_points;
  int axis;
};

}  // namespace treadle::graph
