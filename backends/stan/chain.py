"""The statements for the start and the moves, and the recursion that sums over the hidden states."""

from itertools import groupby

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, paragraphs, render
from hmmc.backends.stan.printer import int_array, shared_parts
from hmmc.compiler.ir import Logit, Model, Stationary
from hmmc.compiler.symbols import MOVE, STATE, Arg, Ref, scalars

# With fewer states, `forward` written out in Stan is quicker than `hmm_marginal`.
_STATES_FOR_HMM_MARGINAL = 4


def transition_statements(interface: Interface) -> list[str]:
    """They define `Gamma`: one matrix, or with covariates the matrix of the move into each row."""
    link = interface.model.transition
    varies = bool(interface.model.transition_features)
    row = "t" if varies else "1"
    lines = (
        _from_log_odds(interface, link, row)
        if isinstance(link, Logit)
        else _from_entries(interface, link, row)
    )
    if varies:
        declaration = [
            "// Gamma[t, i, j]: the probability of state j in row t after state i.",
            "array[T] matrix[K, K] Gamma;",
        ]
        return declaration + block("for (t in 1:T)", lines)
    return [
        "// Gamma[1, i, j]: the probability of state j after state i.",
        "array[1] matrix[K, K] Gamma;",
        *lines,
    ]


def initial_vector(interface: Interface) -> tuple[list[str], str]:
    """Statements, and then an expression for the distribution of the row `first`.

    Under `Stationary` with durations, it is the embedded chain's equilibrium.
    """
    model, scope = interface.model, interface.scope.at_row("first")
    lines: list[str] = []
    if isinstance(model.initial, Stationary):
        text = f"stationary(Gamma[{'first' if model.transition_features else 1}])"
    elif isinstance(model.initial, Ref):
        return [], scope.vector(model.initial)
    else:
        lines, entries = shared_parts(model.initial, scope, interface.names, in_branches=False)
        text = scope.vector(tuple(entries))
    name = interface.names.claim("initial")
    return [*lines, f"vector[K] {name} = {text};"], name


def markov_statements(interface: Interface, total: str) -> list[str]:
    """They add the log-likelihood of `log_density` to `total`."""
    model = interface.model
    if model.K == 1:
        return [f"{total} += sum(log_density);"]
    transition = transition_statements(interface)
    lines, initial = initial_vector(interface)
    shared, per_sequence = ([], lines) if model.initial_features else (lines, [])
    recursion = render(
        "markov.stan.jinja",
        function=_recursion(model),
        initial=initial,
        per_sequence=per_sequence,
        top=interface.names.inner().claim("top"),
        total=total,
    )
    return paragraphs([transition + shared, recursion])


def _recursion(model: Model) -> str:
    dense = all(map(all, model.allowed)) and not model.transition_features
    return "dense_forward" if dense and model.K >= _STATES_FOR_HMM_MARGINAL else "forward"


def _from_entries(interface: Interface, link: Arg, row: str) -> list[str]:
    scope = interface.scope
    if isinstance(link, Ref):
        vector = scope.at(STATE, "k").row_vector(Ref(link.ident, *link.index, STATE))
        return block("for (k in 1:K)", [f"Gamma[{row}, k] = {vector};"])
    lines, entries = shared_parts(list(scalars(link)), scope, interface.names, in_branches=False)
    remaining = iter(entries)
    for origin, given in enumerate(link, 1):
        shares = tuple(next(remaining) for _ in given) if isinstance(given, tuple) else next(remaining)
        lines.append(f"Gamma[{row}, {origin}] = {scope.row_vector(shares)};")
    return lines


def _from_log_odds(interface: Interface, link: Logit, row: str) -> list[str]:
    model, scope = interface.model, interface.scope.at(MOVE, "move")
    lines = [f"vector[{len(model.moves)}] log_odds;  // of each move against its row's reference"]
    lines += block(
        f"for (move in 1:{len(model.moves)})", [f"log_odds[move] = {scope.scalar(link.log_odds)};"]
    )
    if not all(map(all, model.allowed)):
        lines.append(f"Gamma[{row}] = rep_matrix(0, K, K);")
    by_origin = {i: list(moves) for i, moves in groupby(enumerate(model.moves, 1), lambda move: move[1][0])}
    for origin, reference in enumerate(model.references):
        if reference is not None:
            lines += _softmax_row(f"Gamma[{row}, {origin + 1}", reference, by_origin.get(origin, []))
    return lines


def _softmax_row(opening: str, reference: int, moves: list[tuple[int, tuple[int, int]]]) -> list[str]:
    """`moves` are the row's own, each with its number."""
    numbers, destinations = [number for number, _ in moves], [move[1] for _, move in moves]
    if not moves:
        return [f"{opening}, {reference + 1}] = 1;"]
    if len(moves) == 1:
        return [
            f"{opening}, {reference + 1}] = inv_logit(-log_odds[{numbers[0]}]);",
            f"{opening}, {destinations[0] + 1}] = inv_logit(log_odds[{numbers[0]}]);",
        ]
    shares = f"softmax(append_row(0, log_odds[{numbers[0]}:{numbers[-1]}]))"
    return [f"{opening}, {int_array([reference, *destinations])}] = {shares}';"]
