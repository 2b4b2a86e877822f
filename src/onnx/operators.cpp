#include "onnx/operators.hpp"

#include <algorithm>
#include <numeric>

namespace treadle::onnx {
namespace {

/// Takes the text up to the next separator off the front.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

bool is_among(std::string_view value, std::string_view choices) {
  while (!choices.empty()) {
    if (take_until(choices, '|') == value) return true;
  }
  return false;
}

template <class Value, class Default>
Value single(const std::vector<Value>* values, std::string_view name,
             const std::optional<Default>& otherwise) {
  if (values == nullptr && otherwise) return *otherwise;
  if (values == nullptr || values->size() != 1)
    refuse("the attribute ", name, " is missing, or has another type");
  return values->front();
}

}  // namespace

std::optional<std::string> Operator::refusal_of(const proto::Attribute& attribute) const {
  for (std::string_view list = attributes; !list.empty();) {
    std::string_view choices = take_until(list, ' ');
    if (take_until(choices, '=') != attribute.name) continue;
    if (choices.empty()) return std::nullopt;
    std::vector<std::string> values = attribute.strings;
    for (const Index number : attribute.integers) {
      const bool is_type = choices == "TYPE";
      values.push_back(!is_type                              ? text(number)
                       : number == 0 || data_type_of(number) ? "TYPE"
                                                             : type_name(number));
    }
    const auto wrong = std::ranges::find_if(
        values, [&](const std::string& value) { return !is_among(value, choices); });
    return wrong == values.end() ? std::nullopt
                                 : std::optional(join(attribute.name, " = ", *wrong));
  }
  return join("the attribute ", attribute.name);
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operator*> all;
    for (const Operators family : {elementwise_operators(),
                                   shape_operators(),
                                   indexing_operators(),
                                   reduction_operators(),
                                   norm_operators(),
                                   product_operators(),
                                   convolution_operators(),
                                   pooling_operators(),
                                   resizing_operators(),
                                   recurrent_operators(),
                                   signal_operators(),
                                   quantization_operators(),
                                   integer_layer_operators(),
                                   attention_operators(),
                                   einsum_operators(),
                                   fused_operators(),
                                   fused_attention_operators(),
                                   decoding_operators(),
                                   fused_integer_operators(),
                                   block_operators()}) {
      for (const Operator& op : family) all[op.name] = &op;
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

std::vector<int> checked_axes(const std::vector<Index>& axes, int rank) {
  std::vector<int> checked;
  for (const Index axis : axes) {
    if (std::ranges::count(checked, checked_axis(axis, rank)) > 0)
      fail("axis ", axis, " is given twice");
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes(larger(rank - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Math Call::math(DataType type) const {
  if (type == DataType::bf16) return Math::bf16;
  return type == DataType::f32 && options_.fast_math ? Math::fast : Math::f32;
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

std::string_view Call::word(std::string_view name,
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
std::vector<std::string> Call::words(std::string_view name) const {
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
