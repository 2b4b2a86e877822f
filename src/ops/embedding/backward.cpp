#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "ops/copy_block.hpp"
#include "ops/embedding/embedding.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// The sums of a block of columns are on the stack.
constexpr Index most_block_columns = 1024;
constexpr Index block_unit = 64;

}  // namespace

EmbeddingBackwardCall::EmbeddingBackwardCall(const EmbeddingSpec& spec,
                                             const ConstTensorView& output_gradient,
                                             const ConstTensorView& indices,
                                             const TensorView& weight_gradient, int workers,
                                             bool accumulate)
    : lookups_({"indices", indices}, {"weight_gradient", weight_gradient},
               {"output_gradient", output_gradient}),
      padding_row_(spec.padding_index.value_or(-1)),
      accumulates_(accumulate) {
  const Index rows = lookups_.rows();
  const Index features = lookups_.features();
  if (spec.padding_index && (padding_row_ < 0 || padding_row_ >= rows)) {
    fail("padding_index is ", padding_row_, ", expected one of the ", rows, " rows");
  }
  const Index accesses = 2 * lookups_.count() + (accumulate ? 0 : rows);
  tiling_ = Tiling(Tiling::cycles_per_access * double(accesses) * double(features), workers);
  tiling_.needs.shared_bytes = shared_bytes(lookups_.count());
  // Too few rows to share are cut into more blocks.
  const Index wanted = rows < tiling_.tiles ? tiling_.needs.workers : 1;
  column_blocks_ =
      larger(ceil_div(features, most_block_columns), smaller(wanted, features / block_unit));
}

Index EmbeddingBackwardCall::shared_bytes(Index lookups) {
  return round_up(2 * lookups * Index{sizeof(Entry)}, cache_line_bytes);
}

void EmbeddingBackwardCall::run(Worker& worker) const {
  auto* entries = reinterpret_cast<Entry*>(worker.shared_scratch());
  worker.phase(1, [&](Index /*tile*/) {
    lookups_.find_fault();
    if (!lookups_.has_fault()) sort(entries);
  });
  const std::span<const Entry> sorted(entries, lookups_.count());
  const Index parts = tiling_.tiles;
  worker.phase(accumulates_ || lookups_.features() == 0 ? 0 : parts, [&](Index tile) {
    if (!lookups_.has_fault()) zero_rows(even_part(lookups_.rows(), parts, tile));
  });
  worker.phase(parts * column_blocks_, [&](Index tile) {
    if (lookups_.has_fault()) return;
    sum_rows(sorted, even_part(lookups_.count(), parts, tile % parts),
             even_part(lookups_.features(), column_blocks_, tile / parts, block_unit));
  });
}

/// A radix sort, which keeps the order of equal rows, and whose time does not grow with the table.
void EmbeddingBackwardCall::sort(Entry* entries) const {
  constexpr int digit_bits = 8;
  constexpr Index digits = 1 << digit_bits;
  const Index count = lookups_.count();
  const Index passes =
      ceil_div(std::bit_width(static_cast<std::uint64_t>(lookups_.rows())), digit_bits);
  Entry* from = passes % 2 == 0 ? entries : entries + count;
  Entry* to = passes % 2 == 0 ? entries + count : entries;
  for (Index lookup = 0; lookup < count; ++lookup) from[lookup] = {lookups_.row_of(lookup), lookup};
  for (Index shift = 0; shift < passes * digit_bits; shift += digit_bits, std::swap(from, to)) {
    const auto digit = [&](const Entry& entry) { return (entry.row >> shift) & (digits - 1); };
    Index starts[digits] = {};
    for (const Entry& entry : std::span(from, count)) ++starts[digit(entry)];
    std::exclusive_scan(starts, starts + digits, starts, Index{0});
    for (const Entry& entry : std::span(from, count)) to[starts[digit(entry)]++] = entry;
  }
}

void EmbeddingBackwardCall::zero_rows(Range rows) const {
  if (rows.size() == 0) return;
  const Matrix part = lookups_.table().from(rows.begin, 0);
  if (part.column_stride == 1 && part.row_stride == lookups_.features()) {
    std::memset(part.data, 0, rows.size() * part.row_bytes());
  } else {
    copy_block(active_kernels(), rows.size(), lookups_.features(), {}, part);
  }
}

void EmbeddingBackwardCall::sum_rows(std::span<const Entry> sorted, Range part,
                                     Range columns) const {
  const auto end_of_row = [&](Index at) {
    const Index row = sorted[at].row;
    while (at < std::ssize(sorted) && sorted[at].row == row) ++at;
    return at;
  };
  for (Index first = part.begin == 0 ? 0 : end_of_row(part.begin - 1); first < part.end;) {
    const Index end = end_of_row(first);
    if (sorted[first].row != padding_row_) sum_row(sorted.subspan(first, end - first), columns);
    first = end;
  }
}

void EmbeddingBackwardCall::sum_row(std::span<const Entry> terms, Range columns) const {
  const KernelTable& kernels = active_kernels();
  const Index width = columns.size();
  const Matrix target = lookups_.table().from(terms[0].row, columns.begin);
  const auto term = [&](const Entry& entry) {
    return lookups_.vector_of(entry.lookup).from(0, columns.begin);
  };
  alignas(cache_line_bytes) float sums[most_block_columns];
  const auto sum = [&](std::span<const Entry> piece) {
    Matrix so_far = term(piece[0]);
    for (const Entry& entry : piece.subspan(1)) {
      kernels.of(DataType::f32).add({1, width, so_far, term(entry), f32_rows(sums, 0)});
      so_far = f32_rows(sums, 0);
    }
    return so_far;
  };

  constexpr Index piece_terms = 256;
  const Index count = std::ssize(terms);
  Matrix total = f32_rows(sums, 0);
  if (count <= piece_terms) {
    total = sum(terms);
  } else {
    double totals[most_block_columns];
    std::fill_n(totals, width, 0.0);
    for (Index first = 0; first < count; first += piece_terms) {
      kernels.convert(
          {1, width, sum(terms.subspan(first, smaller(piece_terms, count - first))), total});
      for (Index i = 0; i < width; ++i) totals[i] += sums[i];
    }
    for (Index i = 0; i < width; ++i) sums[i] = static_cast<float>(totals[i]);
  }
  kernels.of(target.type).add({1, width, total, accumulates_ ? target : Matrix{}, target});
}

}  // namespace treadle
