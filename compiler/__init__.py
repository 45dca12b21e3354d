"""From a syntax tree to the checked IR, and everything that needs the IR alone."""
