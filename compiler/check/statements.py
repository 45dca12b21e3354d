"""Sorts a file's statements into the model's arguments and the names that it defines."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hmmc.compiler.check import named
from hmmc.compiler.check.scope import Scope
from hmmc.compiler.check.signatures import MODEL, match_arguments, suggestion
from hmmc.compiler.check.values import Given, Matrix, Mistake, Value, texts
from hmmc.compiler.symbols import MOVE, STATE
from hmmc.grammar import tree
from hmmc.grammar.diagnostics import Span

Arguments = dict[str, Callable[[], Given]]

_MODEL_CALLS = ("hmm", "specify")
_IGNORED_CALLS = ("library", "require", "explain")
_ARGUMENTS = [name for name in MODEL if name != "*"]
_RESERVED = ("TRUE", "FALSE", "NULL", "Inf", STATE, MOVE)


def _calls(node: tree.Node, names: Sequence[str]) -> bool:
    return isinstance(node, tree.Call) and node.function.text in names


class Statements:
    """`overrides` replace arguments and abbreviations alike, so `K = 3` reaches a file's `K <- 2` too."""

    def __init__(
        self, scope: Scope, statements: Sequence[tree.Statement], overrides: Mapping[str, Any]
    ) -> None:
        self._scope, self._draft = scope, scope.draft
        self.arguments: Arguments = {}
        self.names: dict[str, tree.Statement] = {}
        self._nodes: dict[str, tree.Node] = {}
        self.span = Span(0, 1)
        calls = [
            s.value for s in statements if isinstance(s.value, tree.Call) and _calls(s.value, _MODEL_CALLS)
        ]
        self._has_call = bool(calls)
        for statement in statements:
            with self._draft.reporting():
                if not _calls(statement.value, _MODEL_CALLS + _IGNORED_CALLS):
                    self._define(statement)
        if calls[1:]:
            raise Mistake("a file holds one model, and this is a second", calls[1].function.span)
        if calls:
            self.span = calls[0].function.span
            for name, argument in match_arguments(calls[0], MODEL).items():
                self._set_argument(name, argument.value)
        for name, value in overrides.items():
            self._override(name, Given(_as_value(name, value), None))

    def listed_columns(self) -> tuple[str, ...]:
        """The names in `observation = list(...)`. They are read first, since its densities use them."""
        node = self._written("observation")
        if not isinstance(node, tree.Call) or node.function.text != "list":
            return ()
        names = tuple(argument.name.text for argument in node.arguments if argument.name)
        if not names or len(names) < len(node.arguments):
            hint = "Write `list(step = ..., angle = ...)`. Densities for the states are chained with `+`."
            raise Mistake("each entry of this list needs the name of its column", node.span, hint)
        return texts(Given(names, node.span), "`observation`")

    def is_given(self, argument: str) -> bool:
        node = self._written(argument)
        return node is not None and not (isinstance(node, tree.Name) and node.text == "NULL")

    def _written(self, argument: str) -> tree.Node | None:
        """An argument's syntax, through any abbreviations."""
        node = self._nodes.get(argument)
        for _ in self.names:
            if not isinstance(node, tree.Name) or node.text not in self.names:
                break
            node = self.names[node.text].value
        return node

    def declare_all(self) -> None:
        """Resolve the names in the file's order, which is then the order of their parameters."""
        for name, statement in self.names.items():
            with self._draft.reporting():
                span = statement.target.span if statement.target else None
                self._scope.resolve(name, span)
                if name in self._draft.observed or name in self._draft.covariates:
                    raise Mistake(f"`{name}` is also the name of a column", span, "Rename it.")

    def check_unused(self) -> None:
        for name, statement in self.names.items():
            if name in self._scope.used or not statement.target:
                continue
            if statement.operator == "~":
                self._draft.notes.append(f"`{name}` is not used, so its posterior is its prior.")
            elif statement.operator != ":=" and name not in self.arguments:
                with self._draft.reporting():
                    self._check_unused(name, statement.operator, statement.target.span)

    def _check_unused(self, name: str, operator: str, span: Span) -> None:
        if self._has_call and name in _ARGUMENTS and name not in ("K", "R"):
            self._draft.notes.append(f"`{name}` is an abbreviation that the model's call does not use.")
        elif not self._has_call and operator == "=":
            hint = suggestion(name, _ARGUMENTS) or f"The arguments are: {', '.join(_ARGUMENTS)}."
            raise Mistake(f"a model has no argument `{name}`", span, hint)

    def _define(self, statement: tree.Statement) -> None:
        target, operator = statement.target, statement.operator
        if target is None:
            hint = (
                "A file holds `hmm(...)`, and lines such as `x <- 1`, `a ~ Gaussian(0, 1)` or `b := 2 * a`."
            )
            if isinstance(statement.value, tree.Call):
                script = "Of an R script, keep only the model's call and what it uses."
                hint = suggestion(statement.value.function.text, _MODEL_CALLS) or script
            elif isinstance(statement.value, tree.Signed):
                hint = "To continue a line, end it with the operator, as in R."
            self._scope.columns_known = self._has_call
            raise Mistake("this is not part of a model", statement.value.span, hint)
        declares = operator in ("~", ":=")
        head = target.target if declares and isinstance(target, tree.Subscript) else target
        if not isinstance(head, tree.Name):
            raise Mistake(f"`{operator}` needs a name on its left", target.span)
        name = head.text
        if name in _RESERVED or (declares and name in ("K", "R", "initial", "transition")):
            raise Mistake(f"the name `{name}` is taken by the language", head.span, "Choose another.")
        if name in _ARGUMENTS and not declares and not self._has_call and name not in self.arguments:
            self._set_argument(name, statement.value)
            return
        if name in self.names or (name in self.arguments and not declares):
            raise Mistake(f"`{name}` is declared twice", head.span, "Keep one, or rename it.")
        self.names[name] = statement
        if declares:
            self._draft.named.add(name)
            self._scope.define(name, partial(self._declare, name, target, statement))
            return
        self._scope.define(name, partial(self._scope.evaluate, statement.value))

    def _set_argument(self, name: str, node: tree.Node) -> None:
        self._nodes[name] = node
        self.arguments[name] = partial(self._scope.evaluate, node)

    def _declare(self, name: str, target: tree.Node, statement: tree.Statement) -> Given:
        if not self._draft.allowed:
            raise Mistake(
                f"`{name}` is a parameter, but a fixed value is needed to set up the model", target.span
            )
        declare = named.declare_parameter if statement.operator == "~" else named.declare_derived
        return Given(declare(self._draft, target, name, self._scope.evaluate(statement.value)), target.span)

    def _override(self, name: str, given: Given) -> None:
        abbreviations = [name for name in self.names if name not in self._draft.named]
        if name not in _ARGUMENTS and name not in abbreviations:
            hint = suggestion(name, _ARGUMENTS + abbreviations)
            raise Mistake(
                f"`{name}` cannot be set: it is neither an argument nor an abbreviation", None, hint
            )
        if name in abbreviations:
            self._scope.define(name, lambda: given)
            self._scope.used.add(name)
        if name in _ARGUMENTS:
            if name == "columns" and name in self.arguments:
                self.arguments["written columns"] = self.arguments[name]
            self._nodes.pop(name, None)
            self.arguments[name] = lambda: given


def _as_value(name: str, value: Any) -> Value:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float) and abs(value) < 1e308:
        return float(value)
    if isinstance(value, list | tuple) and value:
        entries = tuple(_as_value(name, entry) for entry in value)
        if all(isinstance(entry, float | str) for entry in entries):
            return entries
        if all(isinstance(row, tuple) and len(row) == len(entries[0]) for row in entries):
            return Matrix(entries)
    raise Mistake(f"`{name}` can be set to a number, text, or a vector or matrix of them, not to {value!r}")
