#include "graph/operations.hpp"

#include <array>

namespace treadle::graph {
namespace {

struct Traits {
  const char* name;
  std::size_t needed_inputs;
};

/// In the order of `Operation`.
constexpr auto traits = std::to_array<Traits>({
    {"reshape", 1},    {"permute", 1},  {"slice", 1},       {"expand", 1},    {"linear", 2},
    {"linears", 2},    {"conv", 2},     {"convs", 1},       {"rnn", 1},       {"batch_norm", 3},
    {"embedding", 1},  {"quantize", 1}, {"matmul", 2},      {"attention", 3}, {"norm", 1},
    {"group_norm", 1}, {"softmax", 1},  {"reduce", 1},      {"pool", 1},      {"pad", 1},
    {"resize", 1},     {"concat", 1},   {"elementwise", 0},
});
static_assert(traits.size() == std::variant_size_v<Operation>);

}  // namespace

const char* name_of(const Operation& operation) { return traits[operation.index()].name; }

std::size_t needed_inputs(const Operation& operation) {
  return traits[operation.index()].needed_inputs;
}

bool is_view(const Operation& operation) {
  return std::holds_alternative<Reshape>(operation) || std::holds_alternative<Permute>(operation) ||
         std::holds_alternative<Slice>(operation) || std::holds_alternative<Expand>(operation);
}

}  // namespace treadle::graph
