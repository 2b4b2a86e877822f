#include "ops/linear/block_format.hpp"

#include <cstring>

#include "base/tensor_matrix.hpp"
#include "ops/copy_block.hpp"
#include "ops/internals.hpp"
#include "ops/linear/operator.hpp"

namespace treadle {
namespace {

/// One column of a file's tensors, as the block-scaled layout wants it.
class BlockColumn {
 public:
  BlockColumn(const Matrix& nibbles, const Matrix& scales, const Matrix& zero_points, Index column)
      : nibbles_(nibbles.from(column, 0)),
        scales_(scales.from(column, 0)),
        zero_points_(zero_points.from(column, 0)) {}

  /// Of eight depths from `k` on.
  std::uint32_t word(Index k) const {
    const std::byte* first = nibbles_.data + k / 2 * nibbles_.column_stride;
    const auto spread = [&](Index place) {
      const auto pair = std::to_integer<std::uint32_t>(first[place * nibbles_.column_stride]);
      return (pair | pair << 4) & 0x0f0fU;
    };
    return spread(0) | spread(1) << 16 | spread(2) << 4 | spread(3) << 20;
  }
  float scale(Index block) const { return element_at(scales_, 0, block); }
  std::byte zero_point(Index block) const {
    if (!zero_points_) return std::byte{8};
    return *zero_points_.at(0, block / 2) >> block % 2 * 4 & std::byte{15};
  }

 private:
  Matrix nibbles_;
  Matrix scales_;
  Matrix zero_points_;
};

void pack_lane(const BlockColumn& column, Index block_depth, Index depth, const Panels& panel,
               Index lane, Index lanes) {
  for (Index k = 0; k < depth; k += scale_block) {
    std::byte* vector = panel.data + k / scale_block * panel.group_bytes;
    const auto append = [&](auto value) {
      std::memcpy(vector + lane * sizeof value, &value, sizeof value);
      vector += lanes * sizeof value;
    };
    for (Index i = 0; i < scale_block; i += 8) append(column.word(k + i));
    const Index block = quotient(k, block_depth);
    append(column.scale(block));
    append(column.zero_point(block));
  }
}

Matrix checked_matrix(std::string_view name, const ConstTensorView& tensor, const Dims& shape,
                      DataType type) {
  const Argument argument(name, tensor);
  if (tensor.given()) check_tensor(argument, shape, type);
  return as_rows(argument);
}

}  // namespace

bool BlockFormat::serves(Index depth) { return depth % scale_block == 0; }

Linear BlockFormat::linear(Index inputs, Index outputs) const {
  return Internals::with(Linear({.in_features = inputs, .out_features = outputs}), *this);
}

PackedWeights BlockFormat::pack(const Linear& layer, const Weights& weights,
                                const Context& context) const {
  const auto& op = Internals::of(layer);
  const Index columns = op.spec.out_features;
  const Index blocks = ceil_div(op.spec.in_features, depth);
  const Matrix nibbles =
      checked_matrix("weight", weights.weight, {columns, blocks * depth / 2}, DataType::u8);
  const Matrix scales =
      checked_matrix("scales", weights.scales, {columns, blocks}, weights.scales.type);
  const Matrix zero_points = checked_matrix("zero_points", weights.zero_points,
                                            {columns, ceil_div(blocks, 2)}, DataType::u8);
  const Matrix bias = checked_matrix("bias", weights.bias, {columns}, weights.bias.type);

  const PackedWeights packed = op.frame.allocate();
  const Product product = op.layer.product(op.frame.begin(writable_bytes(packed)));
  const Index lanes = op.kernels.lanes;
  const int workers = workers_for(double(columns * product.depth), worker_count(context));
  run_team(context, {.workers = workers}, [&](Worker& worker) {
    worker.phase(ceil_div(columns, lanes), [&](Index tile) {
      const Index first = tile * lanes;
      const Index count = smaller(lanes, columns - first);
      const Panels panel = product.packed.from(0, first).panels();
      if (count < lanes) std::memset(panel.data, 0, panel.panel_bytes);
      for (Index lane = 0; lane < count; ++lane) {
        pack_lane({nibbles, scales, zero_points, first + lane}, depth, product.depth, panel, lane,
                  lanes);
      }
      copy_block(op.kernels, 1, count, bias.from(0, first), product.bias.from(0, first));
    });
  });
  op.frame.seal(writable_bytes(packed));
  return packed;
}

}  // namespace treadle
