"""The contenders for convolution, and the tensors and the reference that they share."""
