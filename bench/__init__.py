"""Treadle against its rivals. Start it with `make bench`."""
