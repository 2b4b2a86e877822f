"""Runs well-known models with and without Treadle."""
