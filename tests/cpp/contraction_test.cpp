// The contract between operators and contraction kernels.
#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "kernels/isa_list.hpp"
#include "ops/product/b_access.hpp"
#include "runtime/cpu.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

Matrix matrix_of(const Tensor& tensor) {
  const TensorView& view = tensor.view();
  return {as_bytes(view.data), view.type, view.strides[0], view.strides[1]};
}

TEST(Contraction, EveryTypeOfBHasTilesAndDots) {
  for (const TypeTraits& traits : std::span(type_traits, float_type_count)) {
    for (const KernelForm form : {KernelForm::tiles, KernelForm::dots}) {
      const ContractionKernel& kernel = active_kernels().select({form, Math::f32, traits.type});
      EXPECT_TRUE(kernel.form == form && kernel.multiplies_in_f32()) << traits.name;
      EXPECT_EQ(kernel.b.type, traits.type);
      EXPECT_EQ(kernel.lanes, active_kernels().lanes);
    }
  }
}

TEST(Contraction, NarrowInstructionsServeOnlyTheMathThatAllowsThem) {
  const DataType best = may_round(Math::fast) ? DataType::bf16 : DataType::f32;
  for (const bool has_plain_a : {false, true}) {
    const auto kernel_for = [&](Math math) {
      return active_kernels().select({.math = math, .has_plain_a = has_plain_a});
    };
    EXPECT_EQ(kernel_for(Math::bf16).a.type, best);
    EXPECT_EQ(kernel_for(Math::fast).a.type, best);
    EXPECT_EQ(kernel_for(Math::f16).a.type, DataType::f32);
    EXPECT_TRUE(!has_plain_a || kernel_for(Math::bf16).a.width == 1);
  }
}

TEST(Contraction, AnExtensionBorrowsItsBasesKernelsAndIsNothingWithoutThem) {
  const CpuFeatures extensions = feature::avx512_bf16 | feature::neon_bf16;
  EXPECT_STREQ(make_table(extensions).name, "portable");
  if (!may_round(Math::fast)) return;
  const KernelTable base = make_table(detect_cpu_features() & ~extensions);
  EXPECT_EQ(base.select().contract, active_kernels().select().contract);
  EXPECT_EQ(base.norms.softmax, active_kernels().norms.softmax);
  EXPECT_NE(base.of(DataType::bf16).convert, active_kernels().of(DataType::bf16).convert);
}

TEST(Contraction, EachTableMultipliesIntegersWithItsOwnInstruction) {
  const std::map<std::string_view, std::string_view> names{
      {"portable", "byte_pairs"}, {"avx2", "maddubsw"},      {"avx_vnni", "dpbusd"},
      {"avx512", "maddubsw"},     {"avx512_vnni", "dpbusd"}, {"avx512_bf16", "dpbusd"},
      {"neon", "byte_pairs"},     {"neon_dot", "sdot"},      {"neon_i8mm", "smmla"},
      {"neon_bf16", "smmla"},     {"amx", "tdpbusd"}};
  const std::string_view name = names.at(active_kernels().name);
  const ContractionKernel& own = quantized_kernel(active_kernels());
  const ContractionKernel& hosts = active_kernels().select({.b_type = DataType::s8});
  EXPECT_EQ(own.name, name);
  EXPECT_EQ(hosts.name, name == "maddubsw" ? "maddwd" : name);
  EXPECT_EQ(own.lanes, active_kernels().lanes);
  EXPECT_EQ(hosts.lanes, active_kernels().lanes);
}

TEST(Contraction, ASliceOfPackedWeightsMultipliesLikeThatPartOfThem) {
  for_each_seed(30, [](Random& random) {
    const Math math = random.math();
    const ContractionKernel& kernel = kernel_for_packing(active_kernels(), math, random.type());
    const Index first_k = kernel.b.group * random.between(0, 9);
    const Index first_column = kernel.b.width * random.between(0, 2);
    const Index rows = random.between(1, 70);
    const Index depth = random.between(1, 40);
    const Index columns = random.between(1, 150);
    const Index all_depth = first_k + depth;
    const Index all_columns = first_column + columns;
    const Tensor a = Tensor({rows, depth}).assign(random.integers(rows * depth, 4));
    const Tensor b =
        Tensor({all_depth, all_columns}).assign(random.integers(all_depth * all_columns, 4));
    const PackedMatrix layout(kernel, all_depth, all_columns);
    std::vector<std::byte> memory(layout.bytes());
    const PackedMatrix packed = layout.placed_at(memory.data());
    packed.pack(matrix_of(b), all_depth, all_columns);

    const Tensor output({rows, columns});
    const Product product{.rows = rows,
                          .columns = columns,
                          .depth = depth,
                          .math = math,
                          .a = matrix_of(a),
                          .packed = packed.from(first_k, 0).from(0, first_column),
                          .output = matrix_of(output)};
    const ProductPlan plan = plan_product(active_kernels(), product, 1);
    run_team({}, plan.needs, [&](Worker& worker) { run_product(worker, product, plan, nullptr); });
    Values part;
    for (Index i = 0; i < depth * columns; ++i) {
      part.push_back(element_at(matrix_of(b), first_k + i / columns, first_column + i % columns));
    }
    EXPECT_TRUE(same_values(output.values(), multiply(a.values(), part, rows, depth, columns)));
  });
}

}  // namespace
}  // namespace treadle::test
