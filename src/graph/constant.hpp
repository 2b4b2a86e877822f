// Tensors whose values are known while a graph is built. Views of one share its storage.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "treadle/tensor.hpp"

namespace treadle::graph {

struct QuantizedValues;

/// Whoever builds graphs from it must do so one at a time.
class Storage {
 public:
  /// Fills the memory again, or throws Error.
  using Reload = std::function<void(std::span<std::byte>)>;

  /// Uninitialised. With a `reload`, it can be released.
  explicit Storage(Index bytes, Reload reload = {});
  /// Of the f32 values that integers stand for. It has no memory until someone reads it.
  Storage(Index bytes, Reload reload, std::shared_ptr<const QuantizedValues> source);

  /// Null unless it was made from integers.
  const QuantizedValues* quantized() const { return quantized_.get(); }

  Index bytes() const { return bytes_; }
  /// It stays for as long as the result is kept.
  std::shared_ptr<std::byte> memory();
  /// Frees the memory, unless it cannot be read again or someone keeps it.
  void release();

  /// Equal for two that are sure to hold the same bytes, so that they share their packed forms.
  const std::string& identity();

 private:
  Index bytes_;
  Reload reload_;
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

  /// Uninitialised.
  static Constant dense(DataType type, const Dims& shape, Storage::Reload reload = {});

  Loaded load() const;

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
