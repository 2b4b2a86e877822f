#include "ops/product/packed_layer.hpp"

#include "ops/copy_block.hpp"
#include "ops/integer/integer_product.hpp"
#include "ops/product/blocking.hpp"

namespace treadle {

PackedLayer::PackedLayer(const KernelTable& kernels, const ContractionKernel& kernel, Math math,
                         Index depth, Index units, Index gates, Encoding encoding)
    : kernels_(&kernels),
      math_(math),
      depth_(depth),
      units_(units),
      gates_(gates),
      columns_(gates == 1 ? units : gates * round_up(units, gate_block)),
      integers_(kernels, encoding, depth, columns_),
      panels_(kernel, integers_.stored_depth(), columns_),
      bias_offset_(round_up(panels_.bytes(), cache_line_bytes)) {}

PackedLayer PackedLayer::quantized(Quantize quantize) const {
  const bool pays = quantize != Quantize::none &&
                    quantizing_pays(*kernels_, kernel(), depth_, columns_, panels_.bytes());
  const Encoding encoding = quantize == Quantize::int4 ? Encoding::sub_scaled : Encoding::rotated;
  return pays ? PackedLayer(*kernels_, encoding, depth_, units_, gates_) : *this;
}

TeamNeeds PackedLayer::needs_bound(Index rows, int workers) const {
  if (!kernel().is_integer()) return product_needs_bound(rows, columns_, depth_, workers);
  TeamNeeds needs = integer_needs_bound(*kernels_, product(nullptr), rows, workers);
  needs.include({.worker_bytes = pack_scratch_bytes()});
  return needs;
}

void PackedLayer::pack(Worker& worker, std::byte* data, const Product& plain,
                       const GivenScales& given) const {
  constexpr Index tile_units = widest_panel;
  static constexpr float zero = 0;
  const Matrix zeros{as_bytes(&zero), DataType::f32, 0, 0};
  const Index block = gates_ == 1 ? tile_units : gate_block;
  worker.phase(ceil_div(units_, tile_units), [&](Index tile) {
    const Index end = smaller(units_, (tile + 1) * tile_units);
    for (Index unit = tile * tile_units; unit < end; unit += block) {
      const Index count = smaller(block, end - unit);
      for (Index gate = 0; gate < gates_; ++gate) {
        const Index column = unit * gates_ + gate * block;
        const Index row = gate * units_ + unit;
        std::byte* scratch = worker.own_scratch();
        if (gates_ > 1 && count < block) pack_columns(data, column, block, zeros, {}, {}, scratch);
        pack_columns(data, column, count, plain.b.from(0, row), plain.bias.from(0, row),
                     given.from(row), scratch);
      }
    }
  });
}

void PackedLayer::pack_columns(std::byte* data, Index column, Index count, const Matrix& b,
                               const Matrix& bias, const GivenScales& given,
                               std::byte* scratch) const {
  const PackedMatrix columns = panels_.placed_at(data).from(0, column);
  if (kernel().is_integer()) {
    integers_.pack(panels_.placed_at(data), integers_.lists(data + lists_offset()), column, count,
                   b, given, scratch);
  } else if (kernel().is_dot()) {
    copy_block(*kernels_, count, depth_, b.transposed(),
               {columns.panels().data, kernel().b.type, depth_});
  } else {
    columns.pack(b, depth_, count, rounding_of(math_));
  }
  const Matrix packed_bias = f32_rows(data + bias_offset_, 0).from(0, column);
  copy_block(*kernels_, 1, count, bias, packed_bias);
}

}  // namespace treadle
