#include "ops/embedding/embedding.hpp"
#include "ops/rearrange/copy.hpp"

namespace treadle {

EmbeddingCall::EmbeddingCall(const ConstTensorView& indices, const ConstTensorView& weight,
                             const TensorView& output, int workers)
    : lookups_({"indices", indices}, {"weight", weight}, {"output", output}) {
  // A row starts with a miss of the cache, which takes as long as copying this many elements.
  constexpr Index miss = 128;
  tiling_ = copy_tiling(lookups_.count() * (lookups_.features() + miss), workers);
}

void EmbeddingCall::run(Worker& worker) const {
  const Matrix& table = lookups_.table();
  const Index features = lookups_.features();
  // The hardware cannot foresee where a row starts, but follows it from there.
  constexpr Index lookups_ahead = 8;
  const Index fetched_bytes =
      table.column_stride == 1 ? smaller(features * element_bytes(table.type), 4 * cache_line_bytes)
                               : 0;
  worker.phase(1, [&](Index /*tile*/) { lookups_.find_fault(); });
  worker.phase(features == 0 ? 0 : tiling_.tiles, [&](Index tile) {
    if (lookups_.has_fault()) return;
    const Range part = even_part(lookups_.count(), tiling_.tiles, tile);
    for (Index lookup = part.begin; lookup < part.end; ++lookup) {
      const std::byte* later =
          table.at(lookups_.row_of(smaller(lookup + lookups_ahead, part.end - 1)), 0);
      for (Index at = 0; at < fetched_bytes; at += cache_line_bytes) __builtin_prefetch(later + at);
      copy_matrix(1, features, table.from(lookups_.row_of(lookup), 0), lookups_.vector_of(lookup));
    }
  });
}

}  // namespace treadle
