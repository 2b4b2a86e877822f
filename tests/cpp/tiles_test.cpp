// The planners are pure functions, so they can be asked about a machine of 64 cores.
#include <gtest/gtest.h>

#include "ops/conv/operator.hpp"
#include "ops/internals.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/cpu.hpp"

namespace treadle::test {
namespace {

constexpr int many_cores = 64;
float nowhere;  // A plan reads no tensor.

/// The share of the workers' time that is work, if tiles are equal. A worker is worth waking for
/// about 8,000 cycles, so small layers count fewer than all.
double busy_share(Index tiles, double multiply_adds) {
  const Index workers = workers_for(multiply_adds / 16, many_cores);
  return double(tiles) / double(round_up(tiles, workers));
}

TEST(ManyCores, ShareAProductOfOneInput) {
  for (const Index rows : {1, 32, 128, 197}) {
    for (const auto& [in, out] : {std::pair<Index, Index>{384, 384},
                                  {384, 1536},
                                  {1536, 384},
                                  {768, 768},
                                  {768, 3072},
                                  {3072, 768},
                                  {2048, 1000},
                                  {4096, 4096}}) {
      const Linear linear({.in_features = in, .out_features = out});
      const Product product = applied(Internals::of(linear).layer.product(as_bytes(&nowhere)), rows,
                                      f32_rows(&nowhere, in), f32_rows(&nowhere, out));
      const ProductPlan plan = plan_product(active_kernels(), product, many_cores);
      EXPECT_GE(busy_share(plan.tiles(), double(rows * in * out)), 0.7)
          << rows << "x" << in << "x" << out;
      EXPECT_LE(plan.tile_rows * plan.tile_columns * plan.tiles(), 2 * round_up(rows, 8) * out);
    }
  }
}

TEST(ManyCores, ShareAConvolutionOfOneImage) {
  struct Layer {
    Index in, out, size, kernel, stride, groups;
  };
  for (const Layer& l : {Layer{3, 64, 224, 7, 2, 1},
                         {64, 64, 56, 3, 1, 1},
                         {64, 256, 56, 1, 1, 1},
                         {256, 64, 56, 1, 1, 1},
                         {128, 128, 56, 3, 2, 1},
                         {128, 128, 28, 3, 1, 1},
                         {256, 512, 56, 1, 2, 1},
                         {256, 256, 28, 3, 2, 1},
                         {256, 256, 14, 3, 1, 1},
                         {1024, 256, 14, 1, 1, 1},
                         {512, 512, 14, 3, 2, 1},
                         {512, 512, 7, 3, 1, 1},
                         {2048, 512, 7, 1, 1, 1},
                         {32, 32, 112, 3, 1, 32},
                         {144, 144, 56, 3, 1, 144},
                         {576, 576, 14, 3, 1, 576}}) {
    const Conv conv({.in_channels = l.in,
                     .out_channels = l.out,
                     .kernel = {l.kernel, l.kernel},
                     .stride = {l.stride, l.stride},
                     .padding = {l.kernel / 2, l.kernel / 2},
                     .groups = l.groups});
    const Dims input{1, l.in, l.size, l.size};
    const Extents extents{pixel_sizes(input), pixel_sizes(conv.output_shape(input))};
    const Correlator::Call call(Internals::of(conv).to_output, extents,
                                {Image::dense(as_bytes(&nowhere), extents.input, l.in)},
                                {Image::dense(as_bytes(&nowhere), extents.output, l.out)},
                                {as_bytes(&nowhere)}, many_cores);
    const Index work = volume(extents.output) * l.out * l.in / l.groups * l.kernel * l.kernel;
    EXPECT_GE(busy_share(call.tiles(), double(work)), 0.7)
        << call.algorithm() << " " << l.in << ">" << l.out << " on " << l.size << ": "
        << call.tiles();
  }
}

}  // namespace
}  // namespace treadle::test
