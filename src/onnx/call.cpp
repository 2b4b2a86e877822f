#include "onnx/call.hpp"

#include <algorithm>

namespace treadle::onnx {
namespace {

template <class Value, class Default>
Value single(const std::vector<Value>* values, std::string_view name,
             const std::optional<Default>& otherwise) {
  if (values == nullptr && otherwise) return *otherwise;
  if (values == nullptr || values->size() != 1)
    refuse("the attribute ", name, " is missing, or has another type");
  return values->front();
}

}  // namespace

Math Call::math(DataType type) const {
  if (type == DataType::bf16) return Math::bf16;
  return type == DataType::f32 && options_.fast_math ? Math::fast : Math::f32;
}

Math Call::math_beside_integers(DataType type) const {
  return options_.quantize != Quantize::none && math(type) == Math::f32 ? Math::fast : math(type);
}

const Expr& Call::operator[](std::size_t index) const {
  if (!optional(index)) refuse("input ", index, " is missing");
  return inputs_[index];
}

const Exprs& Call::inputs() const {
  for (std::size_t index = 0; index == 0 || index < inputs_.size(); ++index) (*this)[index];
  return inputs_;
}

const proto::Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(statement_.attributes, name, &proto::Attribute::name);
  return found == statement_.attributes.end() ? nullptr : &*found;
}

Index Call::integer(std::string_view name, std::optional<Index> otherwise) const {
  return single(has(name) ? &find(name)->integers : nullptr, name, otherwise);
}

float Call::real(std::string_view name, std::optional<float> otherwise) const {
  return single(has(name) ? &find(name)->floats : nullptr, name, otherwise);
}

std::string_view Call::string(std::string_view name,
                              std::optional<std::string_view> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  if (!has(name) || find(name)->strings.size() != 1)
    refuse("the attribute ", name, " is missing, or has another type");
  return find(name)->strings[0];
}

DataType Call::type(std::string_view name, std::optional<DataType> otherwise) const {
  const Index number = integer(name, 0);
  const std::optional<DataType> type = number == 0 ? otherwise : data_type_of(number);
  if (!type) refuse("the type ", type_name(number), " is not supported");
  return *type;
}

std::vector<Index> Call::integers(std::string_view name) const {
  return has(name) ? find(name)->integers : std::vector<Index>();
}
std::vector<float> Call::reals(std::string_view name) const {
  return has(name) ? find(name)->floats : std::vector<float>();
}
std::vector<std::string> Call::strings(std::string_view name) const {
  return has(name) ? find(name)->strings : std::vector<std::string>();
}

Int Call::read_one(const Expr& x) const {
  const Ints values = read(x);
  if (values.size() != 1) fail("an input has shape ", hints_of(x.shape()), ", expected one value");
  return values[0];
}

std::vector<Index> Call::read_fixed(const Expr& x) const {
  std::vector<Index> fixed;
  for (const Int& value : read(x)) fixed.push_back(value.fixed());
  return fixed;
}

std::optional<std::vector<Index>> Call::fixed_list(std::string_view name, std::size_t index) const {
  if (has(name)) return integers(name);
  return optional(index) ? std::optional(read_fixed(inputs_[index])) : std::nullopt;
}

}  // namespace treadle::onnx
