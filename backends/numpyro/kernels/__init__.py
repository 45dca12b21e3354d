"""The parts of the tuned likelihood: JAX on what depends on parameters alone, Numba on every row."""
