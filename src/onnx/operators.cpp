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

}  // namespace treadle::onnx
