"""Simulation-based calibration (Talts et al. 2018, Modrák et al. 2023): does the truth rank uniformly?"""
