"""Printers and runners of the IR."""
