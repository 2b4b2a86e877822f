"""The contenders for recurrent layers, and the tensors that they share."""
