// Operands meet in pairs from the left, each pair in one batched product.
#include <algorithm>

#include "onnx/operators/products.hpp"

namespace treadle::onnx {
namespace {

/// A letter for each axis. Those under an ellipsis get digits, of which the last is '9'.
using Labels = std::string;
constexpr std::string_view ellipsis = "...";
constexpr std::string_view ellipsis_digits = "0123456789";
static_assert(Dims::max_rank <= ellipsis_digits.size());

bool has_label(std::string_view labels, char label) { return labels.find(label) != Labels::npos; }

template <class Predicate>
Labels labels_if(Labels labels, const Predicate& is_kept) {
  std::erase_if(labels, [&](char label) { return !is_kept(label); });
  return labels;
}

struct Term {
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }

  Ints sizes_of(const Labels& some) const {
    Ints sizes;
    for (const char label : some) sizes.push_back(values.size(axis_of(label)));
    return sizes;
  }

  Expr in_order(const Labels& order) const {
    std::vector<int> axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return permute(values, axes);
  }

  /// Afterwards, no label repeats.
  void take_diagonals() {
    for (int axis = values.rank() - 1; axis > 0; --axis) {
      const int twin = axis_of(labels[axis]);
      if (twin == axis) continue;
      const Index size = values.size(axis).fixed();
      if (values.size(twin) != size) fail("the axes labelled ", labels.substr(axis, 1), " differ");
      const Expr square = move_axis(move_axis(values, axis, -1), twin, -2);
      Ints shape(square.shape().begin(), square.shape().end() - 1);
      shape.back() = size * size;
      values = move_axis(slice(reshape(square, shape), -1, 0, size, size + 1), -1, twin);
      labels.erase(axis, 1);
    }
  }

  void sum_all_but(const Labels& needed) {
    std::vector<int> axes;
    for (const char label : labels) {
      if (!has_label(needed, label)) axes.push_back(axis_of(label));
    }
    const Labels kept = labels_if(labels, [&](char label) { return has_label(needed, label); });
    values = reshape(sum(values, axes), sizes_of(kept));
    labels = kept;
  }

  /// Repeats each axis of size 1 to the size that it has in the other.
  void broadcast_with(const Term& other) {
    Ints shape = values.shape();
    for (const char label : labels) {
      if (!has_label(other.labels, label)) continue;
      Int& size = shape[axis_of(label)];
      size = broadcast({size}, other.sizes_of({label}))[0];
    }
    values = expand(values, shape);
  }

  Expr values;
  Labels labels;
};

Term contracted(const Call& c, Term left, Term right, const Labels& needed) {
  left.sum_all_but(needed + right.labels);
  right.sum_all_but(needed + left.labels);
  left.broadcast_with(right);
  right.broadcast_with(left);
  const Labels shared = labels_if(left.labels, [&](char x) { return has_label(right.labels, x); });
  const Labels batch = labels_if(shared, [&](char x) { return has_label(needed, x); });
  const Labels depth = labels_if(shared, [&](char x) { return !has_label(needed, x); });
  const Labels rows = labels_if(left.labels, [&](char x) { return !has_label(shared, x); });
  const Labels columns = labels_if(right.labels, [&](char x) { return !has_label(shared, x); });
  const auto as_matrices = [&](const Term& term, const Labels& first, const Labels& second) {
    Ints shape = term.sizes_of(batch);
    shape.insert(shape.end(), {product(term.sizes_of(first)), product(term.sizes_of(second))});
    return reshape(term.in_order(batch + first + second), shape);
  };
  const Expr a = as_matrices(left, rows, depth);
  const Expr b = as_matrices(right, depth, columns);
  Ints shape = left.sizes_of(batch + rows);
  for (const Int& size : right.sizes_of(columns)) shape.push_back(size);
  return {reshape(depth.empty() ? a * b : matmul(c, a, b), shape), batch + rows + columns};
}

/// One side's letters, with an ellipsis replaced by so many digits.
Labels expand_ellipsis(std::string_view given, Index hidden_axes) {
  Labels labels(given);
  const std::size_t place = labels.find(ellipsis);
  if (place != Labels::npos) labels.erase(place, ellipsis.size());
  const auto is_letter = [](char x) { return (x >= 'a' && x <= 'z') || (x >= 'A' && x <= 'Z'); };
  if (!std::ranges::all_of(labels, is_letter))
    refuse("the equation has the term \"", given, "\", expected letters and at most one ellipsis");
  if (place != Labels::npos)
    labels.insert(place, ellipsis_digits.substr(ellipsis_digits.size() - larger(hidden_axes, 0)));
  return labels;
}

std::vector<Term> terms_of(const Call& c, std::string_view list) {
  if (std::ranges::count(list, ',') + 1 != std::ssize(c.inputs()))
    refuse("the equation does not have one term for each of the ", c.inputs().size(), " inputs");
  std::vector<Term> terms;
  for (const Expr& input : c.inputs()) {
    const std::string_view given = list.substr(0, list.find(','));
    list.remove_prefix(std::min(given.size() + 1, list.size()));
    Term& term = terms.emplace_back(
        Term{input, expand_ellipsis(given, input.rank() - std::ssize(expand_ellipsis(given, 0)))});
    if (std::ssize(term.labels) != input.rank())
      fail("an input has shape ", hints_of(input.shape()), ", expected the axes \"", given, "\"");
  }
  return terms;
}

Expr einsum(Call& c) {
  std::string equation(c.string("equation"));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<Term> terms = terms_of(c, std::string_view(equation).substr(0, arrow));
  Labels all;
  for (const Term& term : terms) all += term.labels;
  const Labels digits =
      labels_if(Labels(ellipsis_digits), [&](char x) { return has_label(all, x); });

  Labels output;
  if (arrow != std::string::npos) {
    output = expand_ellipsis(std::string_view(equation).substr(arrow + 2), std::ssize(digits));
  } else {
    output = labels_if(all, [&](char x) { return x > '9' && all.find(x) == all.rfind(x); });
    std::ranges::sort(output);
    output = digits + output;
  }
  for (const char label : output) {
    if (!has_label(all, label) || output.find(label) != output.rfind(label))
      refuse("the equation's output has a label twice, or one that no input has");
  }

  Term result;
  for (Term& term : terms) {
    all.erase(0, term.labels.size());
    term.take_diagonals();
    result = result.values ? contracted(c, result, term, output + all) : term;
  }
  result.sum_all_but(output);
  return result.in_order(output);
}

constexpr Operator einsum_table[] = {{"Einsum", einsum, "equation"}};

}  // namespace

Operators einsum_operators() { return einsum_table; }

}  // namespace treadle::onnx
