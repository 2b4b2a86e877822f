// Treadle's product of two dense factors, with scratch given beforehand.
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "job.hpp"
#include "treadle/treadle.hpp"

namespace bench {
namespace {

treadle::TensorView dense(int rank, const std::int64_t* shape, void* data) {
  return {static_cast<float*>(data), treadle::Dims(std::span(shape, rank))};
}

class DenseMatmul : public Job {
 public:
  DenseMatmul(int rank, const std::int64_t* shapes, void* const* data)
      : left_(dense(rank, shapes, data[0])),
        right_(dense(rank, shapes + rank, data[1])),
        output_(dense(rank, shapes + rank + rank, data[2])),
        scratch_(matmul_.scratch_bytes(left_.shape, right_.shape, treadle::worker_count())) {}

  void run(std::int64_t calls) override {
    for (std::int64_t call = 0; call < calls; ++call) {
      matmul_.forward(left_, right_, output_, {.scratch = scratch_});
    }
  }

 private:
  treadle::Matmul matmul_;
  treadle::ConstTensorView left_;
  treadle::ConstTensorView right_;
  treadle::TensorView output_;
  std::vector<std::byte> scratch_;
};

}  // namespace

/// `shapes` and `data` hold those of the left factor, the right factor and the output, in turn.
BENCH_API Job* bench_matmul(int rank, const std::int64_t* shapes, void* const* data) {
  return make_job<DenseMatmul>(rank, shapes, data);
}

}  // namespace bench
