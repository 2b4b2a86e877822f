// The order of the passes.
#include "graph/passes/passes.hpp"

#include <initializer_list>

namespace treadle::graph {

void optimize(Graph& graph) {
  for (const auto pass : {remove_dead_nodes,
                          simplify_views,
                          merge_equal_nodes,
                          recognise_gelu,
                          recognise_rms_norm,
                          recognise_rotary,
                          share_key_heads,
                          absorb_weight_casts,
                          fold_padding,
                          fold_batch_norms,
                          fuse_epilogues,
                          slice_before_linears,
                          widen_residual_streams,
                          pack_frozen_weights,
                          simplify_views,
                          fuse_quantization,
                          pack_integer_weights,
                          place_rounding,
                          fuse_gates,
                          fuse_training_norms,
                          fuse_training_activations,
                          merge_linears,
                          join_separable_convs,
                          expand_batch_norms,
                          fuse_chains,
                          drop_unread_outputs}) {
    pass(graph);
  }
}

void recognise_decomposed_operators(Graph& graph, bool is_quantized) {
  for (const auto pass : {remove_dead_nodes, simplify_views, merge_equal_nodes,
                          recognise_activations, recognise_norms}) {
    pass(graph);
  }
  recognise_attention(graph, is_quantized);
}

}  // namespace treadle::graph
