"""Runs pretrained models with and without Treadle."""
