"""The shared simulator."""
