// Treadle's Linear on packed weights, with scratch given beforehand.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "job.hpp"
#include "linear_call.hpp"
#include "treadle/treadle.hpp"

namespace bench {
namespace {

using treadle::DataType;
using treadle::Index;

treadle::TensorView matrix(void* data, DataType type, Index rows, Index columns) {
  return {data, type, {rows, columns}, {columns, 1}};
}

class PackedLinear : public Job {
 public:
  explicit PackedLinear(const LinearCall& call)
      : linear_(
            in_precision(treadle::LinearSpec{call.in_features, call.out_features}, call.precision)),
        packed_(linear_.pack(
            {matrix(call.weight, linear_.spec().weight_type, call.out_features, call.in_features),
             {call.bias, {call.out_features}},
             weight_scales(call.precision)})),
        scratch_(linear_.scratch_bytes(call.rows, treadle::worker_count())),
        input_(matrix(call.input, input_type(call.precision), call.rows, call.in_features)),
        output_(matrix(call.output, linear_.spec().output_type, call.rows, call.out_features)) {}

  void run(std::int64_t calls) override {
    const treadle::Context context{.scratch = scratch_};
    for (std::int64_t call = 0; call < calls; ++call) {
      linear_.forward(input_, packed_, output_, context);
    }
  }

 protected:
  void use_rows(Index rows) { input_.shape[0] = output_.shape[0] = rows; }

 private:
  treadle::Linear linear_;
  treadle::PackedWeights packed_;
  std::vector<std::byte> scratch_;
  treadle::ConstTensorView input_;
  treadle::TensorView output_;
};

/// A row count is new only once, so this job times single calls, and does so itself.
class RowSweep : public PackedLinear {
 public:
  RowSweep(const LinearCall& call, std::span<const Index> rows, std::span<double> seconds)
      : PackedLinear(call), rows_(rows), seconds_(seconds) {}

  void run(std::int64_t /*calls*/) override {
    using Clock = std::chrono::steady_clock;
    for (std::size_t step = 0; step < rows_.size(); ++step) {
      use_rows(rows_[step]);
      const auto start = Clock::now();
      PackedLinear::run(1);
      seconds_[step] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  }

 private:
  std::span<const Index> rows_;
  std::span<double> seconds_;
};

}  // namespace

BENCH_API Job* bench_linear(const LinearCall* call) { return make_job<PackedLinear>(*call); }

BENCH_API Job* bench_row_sweep(const LinearCall* call, const Index* rows, double* seconds,
                               std::size_t steps) {
  return make_job<RowSweep>(*call, std::span(rows, steps), std::span(seconds, steps));
}

}  // namespace bench
