"""The statements that give the laws of the stays, and sum over the states and the stays."""

from collections.abc import Callable

import sympy

from hmmc.backends.stan.chain import initial_vector, transition_statements
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, paragraphs, render
from hmmc.backends.stan.printer import Scope
from hmmc.compiler import stays
from hmmc.compiler.ir import Density, Stationary
from hmmc.compiler.symbols import STATE

_LENGTH = sympy.Symbol("stay_length", real=True)


def semi_markov_statements(interface: Interface, total: str) -> list[str]:
    """They add the log-likelihood of `log_density` to `total`."""
    model = interface.model
    equilibrium = isinstance(model.initial, Stationary)
    transition, repeats = transition_statements(interface), _repeats(interface)
    lines, initial = initial_vector(interface)
    if equilibrium:
        lines = _in_equilibrium(interface, initial, "Gamma_rows" if repeats else "Gamma")
    shared, per_sequence = ([], lines) if model.initial_features else (lines, [])
    recursion = render(
        "semi_markov.stan.jinja",
        matrices="Gamma_rows" if repeats else "Gamma",
        initial=initial,
        equilibrium=int(equilibrium),
        per_sequence=per_sequence,
        total=total,
    )
    return paragraphs([transition, _laws(interface), repeats, shared, recursion])


def _laws(interface: Interface) -> list[str]:
    """They define `stays`, whose vectors are packed as in `compiler.stays`."""
    model = interface.model
    rows, row = ("T", "t") if model.duration_features else ("1", "1")
    listed = "listed_lengths" if stays.listing_reads_data(model) else stays.count_listed(model, {})

    def law(density: Density | None, scope: Scope, k: str) -> list[str]:
        if density is None or stays.is_memoryless(density):
            never = f"rep_vector(negative_infinity(), {listed} - 1)"
            return [f"stays[{k}, {row}] = append_row([0, 0, 1, 1, 0]', {never});"]
        log_stay = scope.scalar(stays.log_stay(density, _LENGTH))
        entry = [f"real {_LENGTH} = j;", f"stays[{k}, {row}, {stays.LISTED} + j] = {log_stay};"]
        summary = f"stays[{k}, {row}, 1:{stays.LISTED}] = {scope.vector(stays.summary(density))};"
        return [summary, *block(f"for (j in 1:{listed})", entry)]

    lines = _by_state(interface, law)
    begins = " that begins at row t" if model.duration_features else ""
    return [
        f"// stays[k, {row}]: the law of a stay in state k{begins}, as stay_log_probabilities describes.",
        f"array[K, {rows}] vector[{stays.LISTED} + {listed}] stays;",
        *(block("for (t in 1:T)", lines) if model.duration_features else lines),
    ]


def _repeats(interface: Interface) -> list[str]:
    """They define `Gamma_rows`, unless every state's stays are summed over their lengths."""
    if all(d and not stays.is_memoryless(d) for d in stays.stay_densities(interface.model)):
        return []

    def row(density: Density | None, scope: Scope, k: str) -> list[str]:
        repeat, leave = stays.repeat_and_leave(density)
        lines = [f"Gamma_rows[t, {k}] *= {scope.scalar(leave)};"] if density else []
        return [*lines, f"Gamma_rows[t, {k}, {k}] = {scope.scalar(repeat)};"] if leave != 1 else []

    return [
        "// A geometric or endless stay is a run of stays of one row, which is quicker to sum over.",
        "array[size(Gamma)] matrix[K, K] Gamma_rows = Gamma;",
        *block("for (t in 1:size(Gamma))", _by_state(interface, row)),
    ]


def _in_equilibrium(interface: Interface, initial: str, matrices: str) -> list[str]:
    model = interface.model
    matrix = f"{matrices}[{'first' if model.transition_features else 1}]"
    means = f"to_vector(stays[:, {'first' if model.duration_features else 1}, {stays.MEAN + 1}])"
    return [
        "// In equilibrium, a state is as likely as its share of the stays times their mean length.",
        f"vector[K] {initial} = stationary({matrix}) .* {means};",
        f"{initial} /= sum({initial});",
    ]


def _by_state(interface: Interface, body: Callable[[Density | None, Scope, str], list[str]]) -> list[str]:
    densities, scope = stays.stay_densities(interface.model), interface.scope
    if len(densities) == 1:
        return block("for (k in 1:K)", body(densities[0], scope.at(STATE, "k"), "k"))
    return [line for k, density in enumerate(densities, 1) for line in body(density, scope, str(k))]
