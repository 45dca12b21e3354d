"""What comes after the last row."""
