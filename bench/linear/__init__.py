"""The contenders for Linear, and the tensors that they share."""
