"""Exact recursions for semi-Markov chains, with no cap on the length of a stay."""
