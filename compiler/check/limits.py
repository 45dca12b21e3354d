"""How large a model may be. The size of the text and its nesting are limited by the parser."""

MAX_STATES = 200
MAX_DIMENSIONS = 200
MAX_DENSITIES = 10_000  # states times dimensions
MAX_ENTRIES = MAX_STATES**2  # of one vector, matrix or chain of densities
MAX_WORK = 1_000_000  # in all, where computing one number counts as 1
ENTRY_WORK = 15  # to spell out an entry of a parameter, or to find an expression's range
SYMBOLIC_WORK = 100  # the least to declare a parameter, or to compute an entry that holds one
MAX_DEPTH = 60  # of an expression, with its abbreviations written out
MAX_TERMS = 2_000  # operators and operands in such an expression, or priors within one density
MAX_LAG = 10_000
