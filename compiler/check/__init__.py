"""The checker: a syntax tree becomes the IR, or a list of every mistake in it."""
