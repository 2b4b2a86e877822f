"""Keeps graphs in a folder, so that a later process does not trace them again."""
