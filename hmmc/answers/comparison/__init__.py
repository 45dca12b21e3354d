"""Which fit predicts best."""
