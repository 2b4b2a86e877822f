"""Checks a model faster than Dynamo's own guards do, for `torch.compile` itself."""
