"""Fits for ArviZ, and on disk."""
