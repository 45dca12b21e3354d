"""What a fit says about states, the future and the model itself."""
