// A small server: its request threads share one network, with no lock. Operators and packed weights
// are immutable, and each request brings its own activations and scratch.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <numeric>
#include <random>
#include <vector>

#include <treadle/treadle.hpp>

using treadle::Index;
using Floats = std::vector<float>;

constexpr Index features = 64;
constexpr Index hidden = 256;
constexpr Index classes = 10;

class Network {
 public:
  /// The weights are packed here, and the caller may then free its own.
  Network(const Floats& first, const Floats& second)
      : expand_weights_(expand_.pack({first.data(), {hidden, features}})),
        classify_weights_(classify_.pack({second.data(), {classes, hidden}})) {}

  Floats scores(const Floats& input) const {
    const Index rows = std::ssize(input) / features;
    Floats middle(rows * hidden);
    Floats output(rows * classes);
    std::vector<std::byte> scratch(
        std::max(expand_.scratch_bytes(rows, 1), classify_.scratch_bytes(rows, 1)));

    // The requests keep the cores busy, so each stays on its own thread.
    const treadle::Context context{.scratch = scratch, .threads = 1};
    const treadle::TensorView between(middle.data(), {rows, hidden});
    expand_.forward({input.data(), {rows, features}}, expand_weights_, between, context);
    classify_.forward(between, classify_weights_, {output.data(), {rows, classes}}, context);
    return output;
  }

 private:
  treadle::Linear expand_{
      {.in_features = features, .out_features = hidden, .activation = treadle::Activation::relu()}};
  treadle::Linear classify_{{.in_features = hidden, .out_features = classes}};
  treadle::PackedWeights expand_weights_;
  treadle::PackedWeights classify_weights_;
};

/// Small whole numbers, whose sums are exact in any order.
Floats random_floats(Index count) {
  static std::minstd_rand random;
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 5) - 2;
  return values;
}

Floats linear_by_hand(const Floats& input, const Floats& weight, Index depth) {
  Floats output;
  for (auto row = input.begin(); row != input.end(); row += depth) {
    for (auto unit = weight.begin(); unit != weight.end(); unit += depth) {
      output.push_back(std::inner_product(row, row + depth, unit, 0.0F));
    }
  }
  return output;
}

int main() {
  const Floats first = random_floats(hidden * features);
  const Floats second = random_floats(classes * hidden);
  const Network network(first, second);

  std::vector<Floats> requests;
  std::vector<std::future<Floats>> replies;
  for (const Index rows : {1, 7, 32, 100}) {
    requests.push_back(random_floats(rows * features));
    replies.push_back(std::async(std::launch::async, &Network::scores, &network, requests.back()));
  }

  for (std::size_t i = 0; i < requests.size(); ++i) {
    Floats middle = linear_by_hand(requests[i], first, features);
    for (float& value : middle) value = std::max(value, 0.0F);
    const bool right = replies[i].get() == linear_by_hand(middle, second, hidden);
    std::printf("Request %zu: %s\n", i, right ? "right" : "wrong");
    if (!right) return EXIT_FAILURE;
  }
}
