"""The CPU kernels behind fitting and decoding."""
