"""The two ways to a graph of operators that go around AOTAutograd: tracing it, and loading it."""
