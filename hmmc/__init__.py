"""Bayesian hidden Markov and semi-Markov models, compiled to Stan or NumPyro."""
