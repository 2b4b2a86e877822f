#pragma once

#include <optional>

#include "graph/run.hpp"

namespace treadle::graph {

/// One Program's plan and steps, kept from a call to the next so that only what differs is made
/// again. It serves one call at a time, and only while the packed weights stay the same.
class KeptRun {
 public:
  /// `reserve(bytes)` gives the arena.
  template <class Reserve>
  const Run& bind(const Program& program, const Arguments& arguments, int workers,
                  const Reserve& reserve) {
    // Whatever throws below leaves nothing behind.
    std::unique_ptr<Plan> plan = std::move(plan_);
    const auto steps = plan ? plan->update(arguments) : std::nullopt;
    if (!steps) plan = std::make_unique<Plan>(program.plan(arguments));
    std::byte* arena = reserve(plan->arena_bytes());
    if (steps && run_ && run_->arena() == arena && run_->workers() == workers) {
      run_->update(program, *plan, arguments, *steps);
    } else {
      run_.emplace(program, *plan, arguments, arena, workers);
    }
    plan_ = std::move(plan);
    return *run_;
  }

  /// As it was last bound.
  const Run& run() const { return run_.value(); }

  void clear() { plan_.reset(); }

 private:
  std::unique_ptr<Plan> plan_;
  std::optional<Run> run_;
};

}  // namespace treadle::graph
