"""Simulation-based calibration: whether the truth ranks uniformly among a fit's draws."""
