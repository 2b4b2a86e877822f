"""The backend of `torch.compile`. It translates nodes, and leaves fusing and planning to C++."""
