// C arguments as C++ ones. Only what C++'s types rule out is checked here, and the operators check
// the rest. Nothing allocates unless it throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/fail.hpp"
#include "base/types.hpp"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/packed_weights.hpp"
#include "treadle/treadle.h"

namespace treadle::capi {

/// The size that a caller's struct begins with.
std::size_t struct_size(std::string_view name, const void* given);

/// Copies a caller's struct of any version over the zeros of this version's.
void copy_struct(std::string_view name, const void* given, std::span<std::byte> known);

template <class Struct>
Struct read_struct(std::string_view name, const Struct* given) {
  Struct known{};
  copy_struct(name, given, std::as_writable_bytes(std::span(&known, 1)));
  return known;
}

/// One of the constants that begin with `prefix`, which are numbered as the enum is.
template <class Enum>
Enum read_option(std::string_view name, std::int64_t value, Enum last, std::string_view prefix) {
  if (value < 0 || value > static_cast<std::int64_t>(last)) {
    fail(name, " is ", value, ", expected a ", prefix, " constant");
  }
  return static_cast<Enum>(value);
}

bool read_flag(std::string_view name, std::int64_t value);
/// A count past the largest int is cut to that.
int read_thread_count(std::string_view name, std::int64_t count, Index least = 0);
DataType read_type(std::string_view name, std::int64_t type, DataType last = last_layer_type);
Quantize read_quantize(std::int64_t quantize);
Quantization read_quantization(std::string_view name, const treadle_quantization* given);
Math read_math(std::int64_t math);
Pass read_pass(std::int64_t pass);
Activation read_activation(std::int64_t kind, float min, float max, double slope);

template <class T>
std::span<T> read_list(std::string_view name, T* first, std::size_t count) {
  if (first == nullptr && count > 0) fail(name, " is NULL, expected a list of ", count);
  if (first != nullptr && (count == 0 || count > max_elements)) {
    fail(name, "_count is ", count, ", expected the length of ", name);
  }
  return {first, count};
}

/// Reads a spec's lists that have a value for each spatial axis. Null gives an empty one.
class AxisLists {
 public:
  explicit AxisLists(std::int64_t spatial_rank) : rank_(spatial_rank) {
    if (rank_ < 1 || rank_ > 3) fail("spatial_rank is ", rank_, ", expected 1 to 3");
  }

  Dims operator()(const std::int64_t* values) const {
    return values == nullptr ? Dims() : Dims(std::span(values, rank_));
  }

 private:
  std::int64_t rank_;
};

/// The memory of the two fields `name` and `name`_bytes.
std::span<std::byte> read_memory(std::string_view name, const void* first, std::size_t bytes);

/// A forward pass has packed weights or plain ones. Returns no bytes for plain ones.
PackedWeights read_packed(const void* packed, std::size_t bytes, bool has_plain_weights);

/// Null stands for "not given".
TensorView read_tensor(std::string_view name, const treadle_tensor* given,
                       DataType last = last_layer_type);
Dims read_shape(std::string_view name, const treadle_tensor* given);
void write_shape(const Dims& sizes, std::int64_t* shape);

/// A Context for as long as it lives, with the host's callback as its Executor.
class HostContext final : private Executor {
 public:
  explicit HostContext(const treadle_context* given);
  HostContext(const HostContext&) = delete;
  HostContext& operator=(const HostContext&) = delete;

  operator const Context&() const { return context_; }

 private:
  int concurrency() const override;
  void run(int workers, Task task, void* state) override;

  treadle_context host_{};
  Context context_;
};

}  // namespace treadle::capi
