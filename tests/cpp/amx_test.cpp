// What is particular to the `amx` table, on the model of the tiles or on the hardware. The other
// tests check its answers.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "kernels/tile_instructions.hpp"
#include "simde/tile_model.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/treadle.hpp"

#ifdef __x86_64__

namespace treadle::test {
namespace {

#ifdef TREADLE_SIMDE
using ThreadTiles = ModelledTiles;
#else
using ThreadTiles = kernels::TileInstructions;
#endif

class Amx : public testing::Test {
  void SetUp() override {
    if (isa() != "amx") GTEST_SKIP() << "The table is " << isa();
  }
};

TileUnit::Config config_of_thread() {
  TileUnit::Config config{};
  ThreadTiles::store_config(config.data());
  return config;
}

/// Of ones, so that each result is the depth.
class OnesProduct {
 public:
  OnesProduct(Index rows, Index depth, Index columns, Quantize quantize = Quantize::none)
      : linear_({.in_features = depth,
                 .out_features = columns,
                 .math = Math::bf16,
                 .quantize = quantize}),
        packed_(linear_.pack(Tensor({columns, depth}).fill(1).view())),
        input_(Tensor({rows, depth}).fill(1)),
        output_({rows, columns}) {}

  bool is_right(const Context& context = {.threads = 1}) {
    output_.erase();
    linear_.forward(input_.view(), packed_, output_.view(), context);
    return std::ranges::all_of(output_.values(), [&](double value) {
      return std::abs(value / double(input_.shape()[1]) - 1) < 0.02;
    });
  }

 private:
  Linear linear_;
  PackedWeights packed_;
  Tensor input_;
  Tensor output_;
};

TEST_F(Amx, AHostsThreadsGetTheirOwnShapesBack) {
  OnesProduct product(100, 512, 256);
  TileUnit::Config hosts{1};
  hosts[16] = 12;
  hosts[48] = 5;
  for (const TileUnit::Config& config : {hosts, TileUnit::Config{}}) {
    TestExecutor executor(3);
    executor.before_task = [&] { ThreadTiles::load_config(config.data()); };
    executor.after_task = [&] { EXPECT_EQ(config_of_thread(), config); };
    EXPECT_TRUE(product.is_right({.executor = &executor}));
    EXPECT_GT(executor.most_workers(), 1);

    executor.before_task();
    EXPECT_TRUE(product.is_right());
    executor.after_task();
  }
}

TEST_F(Amx, AForkedChildKeepsThePermission) {
  OnesProduct product(20, 64, 32);
  ASSERT_TRUE(product.is_right());
  const pid_t child = fork();
  if (child == 0) _exit(product.is_right() ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(Amx, WinogradGivesWayInEveryPassOfAConvolution) {
  const Tensor image = Tensor({1, 64, 16, 16}).fill(1);
  const Tensor weight = Tensor({64, 64, 3, 3}).assign(Random(1).values(Index{64} * 64 * 9));
  const Tensor result(image.shape());
  const Tensor weight_gradient(weight.shape());
  const auto trace_in = [&](Math math) {
    const Conv conv(
        {.in_channels = 64, .out_channels = 64, .kernel = {3, 3}, .padding = {1, 1}, .math = math});
    return verbose_output([&] {
      conv.backward({.output_gradient = image.view(),
                     .input = image.view(),
                     .weight = weight.view(),
                     .input_gradient = result.view(),
                     .weight_gradient = weight_gradient.view()});
    });
  };
  EXPECT_NE(trace_in(Math::f32).find("weight_algorithm=winograd"), std::string::npos);
  const std::string trace = trace_in(Math::bf16);
  EXPECT_NE(
      trace.find("kernel=tdpbf16 algorithm=direct weight_algorithm=direct weight_kernel=tdpbf16"),
      std::string::npos)
      << trace;
}

#ifdef TREADLE_SIMDE

/// These are the counts of docs/isa.md.
TEST_F(Amx, EachProductTakesAboutOneLoad) {
  const auto counts_of = [](Index rows, Quantize quantize) {
    OnesProduct product(rows, 1024, 128, quantize);
    TileUnit::of_thread().counts = {};
    EXPECT_TRUE(product.is_right());
    return TileUnit::of_thread().counts;
  };
  for (const Quantize quantize : {Quantize::none, Quantize::int8}) {
    const Index products_per_row_tile =
        Index{128} / 16 * 1024 / (quantize == Quantize::none ? 32 : 64);
    const TileUnit::Counts square = counts_of(64, quantize);
    EXPECT_EQ(square.products, 4 * products_per_row_tile);
    EXPECT_EQ(2 * square.loads, square.products);
    EXPECT_EQ(2 * square.streams, square.products);
    EXPECT_EQ(16 * square.stores, square.products);
    EXPECT_EQ(square.configurations, 1);

    const TileUnit::Counts low = counts_of(9, quantize);
    EXPECT_EQ(low.products, products_per_row_tile);
    EXPECT_EQ(4 * low.loads, 5 * low.products);
  }
  EXPECT_EQ(counts_of(2, Quantize::int8).configurations, 0);
}

#endif

}  // namespace
}  // namespace treadle::test

#endif
