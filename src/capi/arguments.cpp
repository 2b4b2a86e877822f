#include "capi/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/checks.hpp"
#include "capi/status.hpp"

namespace treadle::capi {
namespace {

// Far past any version's, so that a size that was never set is refused rather than followed.
constexpr std::size_t max_struct_size = 4096;

Dims shape_of(std::string_view name, const treadle_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > Dims::max_rank) {
    fail(name, " has rank ", tensor.rank, ", expected 0 to ", Dims::max_rank);
  }
  if (tensor.shape == nullptr && tensor.rank > 0) {
    fail(name, " has a NULL shape, expected ", tensor.rank, " sizes");
  }
  return Dims(std::span(tensor.shape, tensor.rank));
}

}  // namespace

std::size_t struct_size(std::string_view name, const void* given) {
  const std::size_t size = required(name, static_cast<const std::size_t*>(given));
  if (size == 0 || size % sizeof size != 0 || size > max_struct_size) {
    fail(name, " has a struct_size of ", size, ", expected the sizeof its struct");
  }
  return size;
}

void copy_struct(std::string_view name, const void* given, std::span<std::byte> known) {
  const std::size_t size = struct_size(name, given);
  const auto* bytes = static_cast<const std::byte*>(given);
  for (std::size_t at = known.size(); at < size; ++at) {
    if (bytes[at] != std::byte{0}) {
      fail(name, " sets a field at byte ", at, ", expected zeros past the ", known.size(),
           " bytes that Treadle ", treadle_version(), " knows");
    }
  }
  std::memcpy(known.data(), given, std::min(size, known.size()));
}

bool read_flag(std::string_view name, std::int64_t value) {
  if (value != 0 && value != 1) fail(name, " is ", value, ", expected 0 or 1");
  return value == 1;
}

int read_thread_count(std::string_view name, std::int64_t count, Index least) {
  check_size(name, count, least);
  return static_cast<int>(std::min<std::int64_t>(count, std::numeric_limits<int>::max()));
}

DataType read_type(std::string_view name, std::int64_t type, DataType last) {
  if (type >= 0 && type <= static_cast<int>(last)) return type_traits[type].type;
  fail(name, " has type ", type, ", expected a constant such as TREADLE_F32");
}

Quantize read_quantize(std::int64_t quantize) {
  return read_option("quantize", quantize, Quantize::int4, "TREADLE_QUANTIZE");
}

Quantization read_quantization(std::string_view name, const treadle_quantization* given) {
  if (given == nullptr) return {};
  const treadle_quantization quantization = read_struct(name, given);
  return {quantization.scale, quantization.zero_point};
}

Math read_math(std::int64_t math) { return read_option("math", math, last_math, "TREADLE_MATH"); }

Pass read_pass(std::int64_t pass) {
  return read_option("pass", pass, Pass::backward, "TREADLE_PASS");
}

Activation read_activation(std::int64_t kind, float min, float max, double slope) {
  return {read_option("activation", kind, last_activation, "TREADLE_ACTIVATION"), min, max,
          static_cast<float>(slope)};
}

std::span<std::byte> read_memory(std::string_view name, const void* first, std::size_t bytes) {
  if (first == nullptr && bytes > 0) fail(name, " is NULL, expected ", bytes, " bytes");
  if (first != nullptr && (bytes == 0 || bytes > std::numeric_limits<std::ptrdiff_t>::max())) {
    fail(name, "_bytes is ", bytes, ", expected the size of ", name);
  }
  return {as_bytes(first), bytes};
}

PackedWeights read_packed(const void* packed, std::size_t bytes, bool has_plain_weights) {
  if ((packed != nullptr) == has_plain_weights) {
    fail("args has ", has_plain_weights ? "both packed and" : "neither packed nor",
         " plain weights, expected one of the two");
  }
  return PackedWeights(read_memory("packed", packed, bytes));
}

TensorView read_tensor(std::string_view name, const treadle_tensor* given, DataType last) {
  if (given == nullptr) return {};
  const treadle_tensor tensor = read_struct(name, given);
  const Dims shape = shape_of(name, tensor);
  checked_elements(name, shape);
  return {tensor.data, read_type(name, tensor.type, last), shape,
          tensor.strides == nullptr ? dense_strides(shape)
                                    : Dims(std::span(tensor.strides, tensor.rank))};
}

Dims read_shape(std::string_view name, const treadle_tensor* given) {
  return shape_of(name, read_struct(name, given));
}

void write_shape(const Dims& sizes, std::int64_t* shape) {
  std::ranges::copy(sizes, &required("shape", shape));
}

HostContext::HostContext(const treadle_context* given) {
  if (given == nullptr) return;
  host_ = read_struct("context", given);
  context_.threads = read_thread_count("threads", host_.threads);
  if (host_.scratch_bytes > 0) {  // A call may need none, and malloc(0) may return a pointer.
    context_.scratch = read_memory("scratch", host_.scratch, host_.scratch_bytes);
  }
  if (host_.executor_run != nullptr) {
    context_.executor = this;
  } else if (host_.executor != nullptr || host_.executor_concurrency != 0) {
    fail("executor_run is NULL, expected a function beside executor and executor_concurrency");
  }
}

int HostContext::concurrency() const {
  return read_thread_count("executor_concurrency", host_.executor_concurrency, 1);
}

void HostContext::run(int workers, Task task, void* state) {
  host_.executor_run(host_.executor, workers, task, state);
}

}  // namespace treadle::capi
