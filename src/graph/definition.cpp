#include "graph/definition.hpp"

#include <array>

#include "graph/definitions/floats.hpp"
#include "graph/definitions/gradients.hpp"
#include "graph/definitions/integers.hpp"
#include "graph/definitions/layers.hpp"
#include "graph/definitions/scalars.hpp"
#include "graph/definitions/views.hpp"

namespace treadle::graph {
namespace {

template <class... Ops>
constexpr auto define_all(const std::variant<Ops...>* /*operation*/) {
  return std::array{make_definition<Ops>()...};
}

constexpr auto definitions = define_all(static_cast<const Operation*>(nullptr));

}  // namespace

const Definition& definition_of(const Operation& operation) {
  return definitions[operation.index()];
}

const TensorType& InputTypes::operator[](std::size_t index) const {
  if (index >= types_.size() || types_[index] == nullptr) fail("input ", index, " is missing");
  return *types_[index];
}

const TensorType& InputTypes::of_rank(std::size_t index, int rank) const {
  const TensorType& input = (*this)[index];
  if (input.rank() != rank) {
    fail("input ", index, " has shape ", hints_of(input.shape), ", expected ", rank, " axes");
  }
  return input;
}

Ints InputTypes::common_shape() const {
  Ints shape;
  for (std::size_t index = 0; index < size(); ++index)
    shape = broadcast(shape, (*this)[index].shape);
  return shape;
}

}  // namespace treadle::graph
