#include "ops/scalar/along_rows.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/scalar/elements.hpp"
#include "ops/scalar/functions.hpp"

namespace treadle {
namespace {

/// What a row without values gives.
template <class Wide>
Wide neutral_value(ScalarFunction combine, DataType type) {
  if (combine == ScalarFunction::add) return 0;
  if (combine == ScalarFunction::multiply) return 1;
  const bool is_least = combine == ScalarFunction::maximum;
  if constexpr (std::is_integral_v<Wide>) {
    const bool is_signed = type == DataType::s8 || type == DataType::s16 || type == DataType::s32 ||
                           type == DataType::s64;
    const auto greatest =
        Wide(~std::uint64_t{0} >> (64 - 8 * element_bytes(type) + (is_signed ? 1 : 0)));
    return !is_least ? greatest : is_signed ? ~greatest : 0;
  } else {
    return (is_least ? -1 : 1) * std::numeric_limits<Wide>::infinity();
  }
}

}  // namespace

RowsCall::RowsCall(const ConstTensorView& input, const TensorView& output, Index columns,
                   DataType type, int workers)
    : input_{as_bytes(input.data), input.type, input.strides[0], input.strides[1]},
      output_{as_bytes(output.data), output.type, output.strides[0], output.strides[1]},
      rows_(input.shape[0]),
      length_(input.shape[1]),
      columns_(columns) {
  check_tensor({"input", input}, {rows_, length_}, input.type);
  check_tensor({"output", output}, {rows_, columns_}, type);
  constexpr double cycles_per_value = 4;
  tiling_ = Tiling(cycles_per_value * double(rows_) * double(length_ + 8),
                   static_cast<int>(std::clamp<Index>(rows_, 1, workers)));
}

void FoldCall::run(Worker& worker) const {
  with_wide_type(input_.type, [&]<class Wide>() {
    for_each_row(worker, [&](const Matrix& input, const Matrix& output) {
      Wide total = neutral_value<Wide>(spec_.combine, input.type);
      Wide values[wide_block];
      for (Index first = 0; first < length_; first += wide_block) {
        const Index count = smaller(wide_block, length_ - first);
        read_elements(input.from(0, first), count, values);
        scalar::with_combiner<Wide>(spec_.combine, [&](const auto& combine) {
          for (Index i = 0; i < count; ++i) values[i] = total = combine(total, values[i]);
        });
        if (spec_.is_running) write_elements(values, count, output.from(0, first));
      }
      if (!spec_.is_running) write_elements(&total, 1, output);
    });
  });
}

RankCall::RankCall(const RankSpec& spec, const ConstTensorView& input, const TensorView& output,
                   int workers)
    : RowsCall(input, output, output.shape[1], DataType::s64, workers), spec_(spec) {
  if (columns_ > length_)
    fail("the count is ", columns_, ", expected at most the axis's ", length_);
  tiling_.needs.worker_bytes = round_up(2 * length_ * Index{sizeof(Index)}, cache_line_bytes);
}

void RankCall::run(Worker& worker) const {
  with_wide_type(input_.type, [&]<class Wide>() {
    for_each_row(worker, [&](const Matrix& input, const Matrix& output) {
      auto* places = reinterpret_cast<Index*>(worker.own_scratch());
      auto* values = reinterpret_cast<Wide*>(places + length_);
      read_elements(input, length_, values);
      std::iota(places, places + length_, 0);
      const auto is_below = [&](Index a, Index b) {
        return values[a] < values[b] || (std::isnan(values[b]) && !std::isnan(values[a]));
      };
      std::partial_sort(places, places + columns_, places + length_, [&](Index a, Index b) {
        if (is_below(a, b)) return !spec_.descends;
        return is_below(b, a) ? spec_.descends : spec_.prefers_later ? a > b : a < b;
      });
      write_elements(places, columns_, output);
    });
  });
}

void PlacesCall::run(Worker& worker) const {
  for_each_row(worker, [&](const Matrix& input, const Matrix& output) {
    Index found = 0;
    const auto append = [&](Index place) {
      *reinterpret_cast<Index*>(output.at(0, found++)) = place;
    };
    for (Index i = 0; i < length_ && found < columns_; ++i) {
      if (*input.at(0, i) != std::byte{0}) append(i);
    }
    while (found < columns_) append(0);
  });
}

}  // namespace treadle
