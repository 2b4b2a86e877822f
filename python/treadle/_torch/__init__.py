"""What `optimize` and `restore` do to a model."""
