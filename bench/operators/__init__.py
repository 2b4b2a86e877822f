"""Norms, softmax, pooling, activations, attention and embedding lookup, in both passes."""
