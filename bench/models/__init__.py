"""Whole models, and each library's way to run them."""
