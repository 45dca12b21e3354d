"""The NumPyro back end."""
