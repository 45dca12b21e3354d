"""Identifiers that Stan and the C++ behind it accept. A user's name is kept wherever it is free."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, count

# stanc renames C++ keywords itself, and lets a variable share the name of a built-in function.
_KEYWORDS = """
    array auto break cholesky_factor_corr cholesky_factor_cov complex complex_matrix complex_row_vector
    complex_vector continue corr_matrix cov_matrix column_stochastic_matrix data else export extern false
    fatal_error for functions generated if in int jacobian lower matrix model multiplier offset ordered
    parameters positive_ordered print profile quantities real reject repeat return row_stochastic_matrix
    row_vector simplex static struct sum_to_zero_matrix sum_to_zero_vector target then transformed true
    tuple typedef unit_vector until upper var vector void while
"""
# What C++ headers define as macros, and what the generated class needs for itself.
_CPP_NAMES = """
    assert boost cerr cin cout errno i386 linux log_prob major minor model_base_crtp model_model model_name
    num_params_r pstream sched_priority stan std stderr stdin stdout unix Eigen
"""
_TEMPLATE_NAMES = """
    Gamma K S T U combination first i j k last log_density log_likelihood log_odds log_table move
    possible seq start t Gamma_rows listed_lengths stay_length stays
"""
_RESERVED = frozenset((_KEYWORDS + _CPP_NAMES + _TEMPLATE_NAMES).split())

# Endings with a meaning in Stan, and the shapes of C's many macros (EOF, NAN, SIGINT, M_PI).
_SPECIAL = re.compile(r".*_(lpdf|lpmf|lupdf|lupmf|cdf|lcdf|lccdf|rng|lp|jacobian)|[A-Z][A-Z0-9_]+[A-Z0-9]")


def legal(wish: str) -> str:
    """The nearest identifier that is not reserved."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")
    name = name if name[:1].isalpha() else f"x{name}"
    return f"{name}_" if name in _RESERVED or _SPECIAL.fullmatch(name) else name


def inert(text: str) -> str:
    """A user's text, fit for a `//` comment: one line of printable ASCII."""
    letters = unicodedata.normalize("NFKD", " ".join(text.split()))
    return re.sub(r"[^ -~]|\\", "?", "".join(c for c in letters if not unicodedata.combining(c)))


class Names:
    """Hands out the identifiers of one block. Stan lets no name hide one of an enclosing block."""

    def __init__(self, taken: Iterable[str], outer: "Names | None" = None) -> None:
        self._visible, self._outer = set(taken), outer
        self._used_inside: set[str] = set()

    def claim(self, wish: str) -> str:
        first = legal(wish)
        stem = first.rstrip("_")
        choices = chain([first, f"{stem}_"], (f"{stem}_{n}_" for n in count(2)))
        name = next(c for c in choices if c not in self._visible and c not in self._used_inside)
        self._visible.add(name)
        if self._outer:
            self._outer._used_inside.add(name)
        return name

    def inner(self) -> "Names":
        """For a block inside this one, whose names the next such block may use again."""
        return Names(self._visible, self._outer or self)
