// Each pass leaves a graph that gives the same outputs, but for rounding. They are listed in the
// order in which `optimize` runs them.
#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

void remove_dead_nodes(Graph& graph);
/// Joins views of views, and drops views and conversions that change nothing.
void simplify_views(Graph& graph);
/// Of views, chains and look-ups.
void merge_equal_nodes(Graph& graph);

/// The tanh form of GELU, as GPT-2 spells it.
void recognise_gelu(Graph& graph);
void recognise_rms_norm(Graph& graph);
void recognise_rotary(Graph& graph);
/// Attention reads grouped heads as they are, where the model repeats them for each query head.
void share_key_heads(Graph& graph);

/// A layer that multiplies in bf16 or f16 rounds its weights itself, and can then pack the
/// originals.
void absorb_weight_casts(Graph& graph);
/// Constant amounts of zeros, into the convolution that reads them and into its gradients.
void fold_padding(Graph& graph);
/// Into the convolution before it, if the tensors of both are frozen.
void fold_batch_norms(Graph& graph);
/// Bias, residual and activation, into the product or convolution before them.
void fuse_epilogues(Graph& graph);
/// A product computes only the rows that a slice keeps, such as those of the last position.
void slice_before_linears(Graph& graph);
/// A sum in bf16 that only norms and later sums read stays in f32, so its roundings do not add up.
void widen_residual_streams(Graph& graph);
/// Gives each layer whose weights are frozen a recipe in their place. No other is quantised.
void pack_frozen_weights(Graph& graph);
/// A conversion to integers, into the integer layer before it or the conversion back after it.
void fuse_quantization(Graph& graph);
/// As `pack_frozen_weights`, for the layers on a file's own integers.
void pack_integer_weights(Graph& graph);
/// The rows of int8 products are rounded once: by the norm or the product that makes them, or else
/// by a step of their own if several products read them. A lone product rounds any others itself.
void place_rounding(Graph& graph);
/// Two packed products of one input, and the multiplication of their outputs.
void fuse_gates(Graph& graph);
/// Residual and activation into a norm that keeps its statistics, and their gradients into its own.
void fuse_training_norms(Graph& graph);
/// An activation into a product whose result is also saved, and an activation's gradient into the
/// product that makes its incoming one.
void fuse_training_activations(Graph& graph);
/// Products that share their input, such as attention's three.
void merge_linears(Graph& graph);
/// A depthwise convolution with the pointwise ones around it, so that they can run band by band.
void join_separable_convs(Graph& graph);

/// Into chains. No operator runs a BatchNorm, so every Program needs this pass.
void expand_batch_norms(Graph& graph);
void fuse_chains(Graph& graph);

/// Those that a node need not compute, such as the gradient of a frozen weight.
void drop_unread_outputs(Graph& graph);
/// Numbers the values afresh, so that a plan's tables are short.
void remove_unused_values(Graph& graph);

void optimize(Graph& graph);

/// GELU and SiLU, with their factors in any order.
void recognise_activations(Graph& graph);
/// Layer norm and RMS norm, with their weight and bias.
void recognise_norms(Graph& graph);
/// A query that sees no key then gives zeros, where the softmax gave NaN.
void recognise_attention(Graph& graph, bool is_quantized);

/// Runs those three, for a graph from an exporter that had no such operators. Call it before
/// `optimize`.
void recognise_decomposed_operators(Graph& graph, bool is_quantized);

}  // namespace treadle::graph
