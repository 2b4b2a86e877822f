#include "fuzz_input.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numeric>
#include <string_view>

#include "base/types.hpp"

namespace treadle::test {
namespace {

constexpr double stated_limit = 0x1p48;
constexpr double most_elements = 20'000;
constexpr double longest_span = 0x1p34;
constexpr std::size_t most_bytes = std::size_t{1} << 24;
/// Larger buffers are sparse, and only their guard pages watch over them.
constexpr std::size_t watched_bytes = std::size_t{1} << 17;

[[noreturn]] void give_up(const char* fault) {
  std::fprintf(stderr, "%s: %s\n", fault, treadle_error_message());
  std::abort();
}

void run_in_turn(void*, std::int32_t workers, treadle_task task, void* state) {
  while (workers > 0) task(state, --workers);
}

}  // namespace

std::uint8_t FuzzInput::byte() {
  if (bytes_.empty()) return 0;
  const std::uint8_t first = bytes_.front();
  bytes_ = bytes_.subspan(1);
  return first;
}

bool FuzzInput::is_odd() {
  const bool odd = byte() == 0xa5;
  is_spoiled_ |= odd;
  return odd;
}

std::int64_t FuzzInput::number(std::int64_t low, std::int64_t high) {
  const std::uint8_t choice = byte();
  if (choice / 8 != 29) return low + choice % (high - low + 1);
  const std::uint64_t near = (std::uint64_t{1} << byte() % 64) + choice % 3 - 1;
  return static_cast<std::int64_t>(choice % 8 == 7 ? -near : near);
}

List FuzzInput::numbers(std::size_t count, std::int64_t low, std::int64_t high) {
  List list(count);
  for (std::int64_t& entry : list) entry = number(low, high);
  return list;
}

float FuzzInput::real() {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return std::array{0.0F, 0.25F, 0.5F, 1.0F, -1.0F, infinity, -infinity, NAN}[byte() % 8];
}

/// Those of some order of the axes, with gaps and signs. They wrap round rather than overflow.
List FuzzInput::strides(const List& shape) {
  List order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!order.empty()) std::swap(order[0], order[byte() % order.size()]);
  List steps(shape.size());
  std::uint64_t step = 1;
  for (const std::int64_t axis : order) {
    const std::int64_t choice = number(0, 15);
    if (choice == 1) step += 3;
    steps[axis] = static_cast<std::int64_t>(choice == 2 ? -step : choice == 3 ? 0 : step);
    if (choice < 0 || choice > 15) steps[axis] = choice;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return steps;
}

/// With no `steps`, the tensor is dense. One that is empty or impossible starts at a guard page.
void* FuzzInput::data_for(const List& shape, const List& steps, std::int64_t type) {
  double elements = 1;
  double longest_reach = 0;
  double before = 0;
  double after = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const double size = std::max(0.0, static_cast<double>(shape[axis]));
    const double reach = (size - 1) * (steps.empty() ? elements : static_cast<double>(steps[axis]));
    (reach < 0 ? before : after) += std::abs(reach);
    longest_reach = std::max(longest_reach, std::abs(reach));
    elements *= size;
  }
  if (elements == 0 || elements > stated_limit || longest_reach > stated_limit) {
    return buffers_.emplace_back(0).bytes().data();
  }
  if (elements > most_elements || before + after > longest_span) throw TooCostly{};
  const bool is_known = type >= TREADLE_F32 && type <= TREADLE_BOOL;
  const auto size = static_cast<double>(is_known ? element_bytes(static_cast<DataType>(type)) : 4);
  // Indices and masks are mostly sound, and so zero.
  const bool is_zero = type == TREADLE_BOOL || (type > TREADLE_F16 && !is_odd());
  const GuardedBuffer& buffer = buffers_.emplace_back(
      static_cast<std::size_t>((before + after) * size), flag() ? Edge::front : Edge::back);
  if (buffer.bytes().size() <= watched_bytes)
    std::ranges::fill(buffer.bytes(), is_zero ? std::byte{} : std::byte{0x3c});
  return buffer.bytes().data() + static_cast<std::size_t>(before * size);
}

const treadle_tensor* FuzzInput::shape_only(const List& shape) {
  return sized(treadle_tensor{.rank = std::ssize(shape), .shape = keep(shape)});
}

const treadle_tensor* FuzzInput::tensor(List shape, std::int64_t type) {
  const int fault = is_odd() ? byte() % 9 : -1;
  if (fault == 0) return nullptr;
  if (fault == 1 && !tensors_.empty()) return tensors_[byte() % tensors_.size()];
  if (fault == 2) shape.resize(byte() % 10, 1);
  if (fault == 3 && !shape.empty()) shape[byte() % shape.size()] = number(0, 9);
  if (fault == 4) type = number(0, TREADLE_BOOL);
  const List steps = flag() ? strides(shape) : List();
  treadle_tensor fields{sizeof fields, data_for(shape, steps, type),
                        type,          std::ssize(shape),
                        keep(shape),   steps.empty() ? nullptr : keep(steps)};
  if (fault == 5) fields.data = nullptr;
  if (fault == 6) fields.data = static_cast<std::byte*>(fields.data) + 1;
  if (fault == 7) fields.shape = nullptr;
  if (fault == 8) fields.rank = flag() ? -1 : std::int64_t{1} << 32;
  return tensors_.emplace_back(keep(std::vector{fields}));
}

const treadle_tensor* FuzzInput::optional_tensor(const List& shape) {
  return flag() ? tensor(shape, byte() % 2) : nullptr;
}

std::span<std::byte> FuzzInput::memory(std::size_t bytes) {
  if (bytes > most_bytes) throw TooCostly{};
  if (is_odd()) bytes -= std::min<std::size_t>(bytes, byte());
  return buffers_.emplace_back(bytes).bytes();
}

const treadle_context* FuzzInput::context(std::int32_t workers, std::size_t scratch_bytes) {
  if (scratch_bytes > most_bytes) throw TooCostly{};
  const std::span<std::byte> scratch = flag() ? std::span<std::byte>() : memory(scratch_bytes);
  return keep(std::vector{treadle_context{sizeof(treadle_context), number(0, 64), scratch.data(),
                                          scratch.size(), run_in_turn, nullptr, workers}});
}

std::size_t FuzzInput::fingerprint() const {
  std::size_t sum = 0;
  for (const GuardedBuffer& buffer : buffers_) {
    const std::span<std::byte> bytes = buffer.bytes();
    if (bytes.size() > watched_bytes) continue;
    sum += std::hash<std::string_view>()({reinterpret_cast<char*>(bytes.data()), bytes.size()});
  }
  return sum;
}

bool FuzzInput::judge(treadle_status status, std::size_t before) const {
  if (status == TREADLE_OK) return true;
  const std::string_view message = treadle_error_message();
  if (status != TREADLE_BAD_ARGUMENT) give_up("The call failed");
  if (message.find("expected") == message.npos) give_up("The message is unclear");
  if (fingerprint() != before) give_up("A refused call wrote");
  if (!is_spoiled_ && message.starts_with("scratch has")) give_up("Too little was asked for");
  return false;
}

}  // namespace treadle::test
