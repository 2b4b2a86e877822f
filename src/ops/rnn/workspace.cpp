#include "ops/rnn/workspace.hpp"

#include <cstring>

namespace treadle {
namespace {

struct Header {
  std::uint64_t model_fingerprint;
  std::uint64_t lengths_fingerprint;
  Index form;
  Index steps;
  Index size;
  Index padded_rows;
  std::uint64_t seed;
  double dropout;
};
static_assert(sizeof(Header) == cache_line_bytes);

/// One round of SplitMix64.
std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  std::uint64_t x = state + (value + 1) * 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

std::uint64_t fingerprint(std::span<const Index> lengths, std::span<const Index> batch_sizes) {
  std::uint64_t state = lengths.size();
  for (const Index length : lengths) state = mix(state, length);
  for (const Index size : batch_sizes) state = mix(state, size);
  return state;
}

/// The floats that the first `entries` entries keep for each row.
Index row_floats(const RnnModel& model, Index entries) {
  const Index in_first_layer = smaller(entries, model.directions);
  return entries * (model.width + model.saved + (model.projects() ? model.hidden : 0)) +
         in_first_layer * model.input_size(0) + (entries - in_first_layer) * model.input_size(1);
}

}  // namespace

void LayerDropout::apply(const RnnModel& model, const Schedule& schedule, Index layer,
                         bool backwards, Index step, Range ranks, const Matrix& rows) const {
  if (layer == 0 || share == 0) return;
  const auto threshold = static_cast<std::uint32_t>(share == 1 ? 0 : double{share} * 0x1p32);
  const float scale = share == 1 ? 0 : 1 / (1 - share);
  for (Index rank = ranks.begin; rank < ranks.end; ++rank) {
    const std::uint64_t key =
        mix(mix(mix(seed, layer), schedule.sequence(rank)), schedule.time(backwards, step, rank));
    model.kernels.dropout(
        {rows.from(rank, 0).floats(), model.input_size(layer), key, threshold, scale});
  }
}

Index Workspace::bytes(const RnnModel& model, Index rows) {
  const Index floats = checked_product(rows, row_floats(model, model.entries()), "workspace");
  return Index{sizeof(Header)} + floats * element_bytes(DataType::f32);
}

Workspace::Workspace(const RnnModel& model, std::span<std::byte> memory, const Batch& batch,
                     const LayerDropout& dropout)
    : model_(model),
      data_(memory.empty() ? nullptr : memory.data()),
      batch_(batch),
      dropout_(dropout) {
  if (!(dropout.share >= 0 && dropout.share <= 1)) {
    fail("dropout is ", dropout.share, ", expected 0 to 1");
  }
  if (!memory.empty()) check_memory(memory);
}

Workspace::Workspace(const RnnModel& model, std::span<const std::byte> memory,
                     std::span<const Index> lengths, std::span<const Index> batch_sizes)
    : model_(model), data_(as_bytes(memory.data())) {
  Header header{};
  if (memory.size() >= sizeof header) std::memcpy(&header, data_, sizeof header);
  if (header.model_fingerprint != model.fingerprint) {
    fail("workspace has ", memory.size(),
         " bytes without this Rnn's tag, expected one that its forward filled");
  }
  if (header.lengths_fingerprint != fingerprint(lengths, batch_sizes)) {
    fail("lengths or batch_sizes differ from the workspace's, expected those given to forward");
  }
  const Dims shape = header.form == static_cast<Index>(Batch::Form::padded)
                         ? Dims{header.steps, header.size, 1}
                         : Dims{header.padded_rows, 1};
  checked_elements("workspace", shape);
  batch_ = Batch::of("workspace", shape, lengths, batch_sizes);
  dropout_ = {header.seed, static_cast<float>(header.dropout)};
  check_memory(memory);
}

void Workspace::check_memory(std::span<const std::byte> memory) const {
  const Index needed = bytes(model_, batch_.padded_rows());
  if (std::ssize(memory) < needed) {
    fail("workspace has ", memory.size(), " bytes, expected at least ", needed);
  }
  if (reinterpret_cast<std::uintptr_t>(data_) % alignof(float) != 0) {
    fail("workspace is misaligned, expected an address that is a multiple of 4");
  }
}

void Workspace::seal() const {
  if (data_ == nullptr) return;
  const Header header{.model_fingerprint = model_.fingerprint,
                      .lengths_fingerprint = fingerprint(batch_.lengths, batch_.batch_sizes),
                      .form = static_cast<Index>(batch_.form),
                      .steps = batch_.steps,
                      .size = batch_.size,
                      .padded_rows = batch_.padded_rows(),
                      .seed = dropout_.seed,
                      .dropout = dropout_.share};
  std::memcpy(data_, &header, sizeof header);
}

Workspace::Entry Workspace::entry(Index entry) const {
  if (data_ == nullptr) return {};
  const auto* next =
      reinterpret_cast<float*>(data_ + sizeof(Header)) + batch_.rows * row_floats(model_, entry);
  const auto take = [&](Index columns) {
    const Matrix matrix = f32_rows(next, columns);
    next += batch_.rows * columns;
    return matrix;
  };
  return {take(model_.input_size(entry / model_.directions)), take(model_.width),
          take(model_.saved), model_.projects() ? take(model_.hidden) : Matrix{}};
}

}  // namespace treadle
