#include "treadle/embedding.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_embedding : Embedding {
  using Embedding::Embedding;
};

treadle_status treadle_embedding_create(const treadle_embedding_spec* given,
                                        treadle_embedding** embedding) {
  return create("embedding", embedding, [&] {
    const auto spec = given != nullptr ? read_struct("spec", given) : treadle_embedding_spec{};
    if (read_flag("has_padding_index", spec.has_padding_index))
      return EmbeddingSpec{spec.padding_index};
    if (spec.padding_index != 0) {
      fail("padding_index is ", spec.padding_index, ", expected 0 without has_padding_index");
    }
    return EmbeddingSpec{};
  });
}

void treadle_embedding_destroy(treadle_embedding* embedding) { delete embedding; }

treadle_status treadle_embedding_scratch_bytes(const treadle_embedding* embedding,
                                               const treadle_tensor* indices,
                                               const treadle_tensor* weight, int32_t workers,
                                               int32_t pass, size_t* bytes) {
  return guarded([&] {
    const Embedding& op = required("embedding", embedding);
    required("bytes", bytes) = op.scratch_bytes(
        read_shape("indices", indices), read_shape("weight", weight), workers, read_pass(pass));
  });
}

treadle_status treadle_embedding_forward(const treadle_embedding* embedding,
                                         const treadle_tensor* indices,
                                         const treadle_tensor* weight, const treadle_tensor* output,
                                         const treadle_context* context) {
  return guarded([&] {
    const Embedding& op = required("embedding", embedding);
    op.forward(read_tensor("indices", indices, last_type), read_tensor("weight", weight),
               read_tensor("output", output), HostContext(context));
  });
}

treadle_status treadle_embedding_backward(const treadle_embedding* embedding,
                                          const treadle_tensor* output_gradient,
                                          const treadle_tensor* indices,
                                          const treadle_tensor* weight_gradient, int64_t accumulate,
                                          const treadle_context* context) {
  return guarded([&] {
    const Embedding& op = required("embedding", embedding);
    op.backward(read_tensor("output_gradient", output_gradient),
                read_tensor("indices", indices, last_type),
                read_tensor("weight_gradient", weight_gradient), HostContext(context),
                read_flag("accumulate", accumulate));
  });
}
