// What a session keeps from one call to the next.
#pragma once

#include "base/memory.hpp"
#include "graph/kept_run.hpp"
#include "model/segments.hpp"
#include "platform/pages.hpp"

namespace treadle {

/// Fresh pages cost a fault each, so it is kept unless it has become far too large.
class ReusedMemory {
 public:
  /// On a cache line. What it held is lost.
  std::byte* reserve(Index bytes) {
    constexpr Index always_kept = 16 * kib * kib;
    if (!memory_ || bytes > bytes_ || bytes_ > larger(8 * bytes, always_kept)) {
      memory_.reset();
      bytes_ = bytes + bytes / 8;
      memory_ = allocate_on_huge_pages(bytes_ + cache_line_bytes);
    }
    return align_to_line(memory_.get());
  }

 private:
  std::shared_ptr<std::byte> memory_;
  Index bytes_ = 0;
};

/// A segment, bound to a session's memory.
struct Stage {
  std::shared_ptr<const Segment> segment;
  std::vector<Index> symbols;
  std::vector<TensorView> outputs;
  /// The next stage's inputs, or the model's outputs.
  std::vector<ConstTensorView> results;
  ReusedMemory output_memory;
  ReusedMemory arena;
  graph::KeptRun steps;
};

}  // namespace treadle
