"""How large a model may be. The size of the text and its nesting are limited by the parser."""

MAX_STATES = 200
MAX_DIMENSIONS = 200
MAX_DENSITIES = 10_000  # states times dimensions
MAX_ENTRIES = MAX_STATES**2  # of one vector, matrix or chain of densities
MAX_WORK = 1_000_000  # entries computed in all, where one that holds a parameter counts as 100
MAX_DEPTH = 60  # of an expression, with its abbreviations written out
MAX_TERMS = 2_000  # operators and operands in such an expression
MAX_LAG = 10_000
