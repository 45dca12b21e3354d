"""Pictures of a fit, as matplotlib figures."""
