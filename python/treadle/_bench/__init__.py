"""Reads layers from benchdnn problems and oneDNN's logs, and times them against PyTorch."""
