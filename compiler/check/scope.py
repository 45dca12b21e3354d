"""Evaluates syntax to values, and resolves the names of a file in whatever order it defines them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from hmmc.compiler.check.arithmetic import apply_operator
from hmmc.compiler.check.builtins import BUILTINS
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.indexing import expand, subscript
from hmmc.compiler.check.limits import MAX_DEPTH, MAX_TERMS
from hmmc.compiler.check.signatures import SPECS, match_arguments, suggestion, without_nulls
from hmmc.compiler.check.values import Broken, Chain, Given, Listing, Mistake, Spec, Value, Word, specs_of
from hmmc.compiler.symbols import MOVE, STATE
from hmmc.grammar import tree
from hmmc.grammar.diagnostics import Span

CONSTANTS = {"TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0, "NULL": None, "Inf": math.inf, "pi": math.pi}
_CALLABLE = [*SPECS, *BUILTINS, "list"]


@dataclass
class _Definition:
    compute: Callable[[], Given]
    result: Given | None = None
    started: bool = False


class Scope:
    def __init__(self, draft: Draft, text: str) -> None:
        self.draft = draft
        self.sizes: dict[str, Value] = {}  # K and R, once they are known
        self.used: set[str] = set()
        self.columns_known = True  # otherwise an unknown name may be no mistake of its own
        self._text = text
        self._definitions: dict[str, _Definition] = {}
        self._depth = 0

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def define(self, name: str, compute: Callable[[], Given]) -> None:
        self._definitions[name] = _Definition(compute)

    def resolve(self, name: str, span: Span | None) -> Given:
        definition = self._definitions[name]
        if definition.result is None:
            if definition.started:
                raise Mistake(f"`{name}` is defined in terms of itself", span)
            definition.started = True
            result = Given(Broken(), span)
            with self.draft.reporting():
                result = definition.compute()
            definition.result = result
        return definition.result

    def evaluate(self, node: tree.Node, whole: bool = True) -> Given:
        """A node's value, which is `Broken` after a mistake. Unless `whole`, an array awaits its indices."""
        self._depth += 1
        result = Given(Broken(), node.span)
        with self.draft.reporting():
            self.draft.spend(1, node.span)
            if self._depth > MAX_DEPTH:
                raise Mistake(
                    f"expressions and abbreviations may be nested at most {MAX_DEPTH} deep", node.span
                )
            found = self._given(node)
            result = replace(found, content=expand(self.draft, found)) if whole else found
        self._depth -= 1
        return result

    def _given(self, node: tree.Node) -> Given:
        match node:
            case tree.Literal(value, span):
                return Given(value, span)
            case tree.Name():
                return self._name(node)
            case tree.Call():
                return self._call(node)
            case tree.Subscript(target, indices, span):
                array = self.evaluate(target, whole=False)
                return Given(subscript(self.draft, array, [self._index(i) for i in indices], span), span)
            case tree.Signed(sign, operand, span):
                factor = Given(-1.0 if sign == "-" else 1.0, span)
                signed = self.evaluate(operand)
                if sign == "+" and specs_of(signed.content):
                    hint = "As in R, put the `+` at the end of the line before."
                    raise Mistake("this `+` has no density before it", span, hint)
                return Given(apply_operator(self.draft, "*", factor, signed, span), span)
            case tree.Operation():
                return Given(self._operation(node), node.span)

    def _name(self, node: tree.Name) -> Given:
        name, draft = node.text, self.draft
        if name in self._definitions:
            self.used.add(name)
            return replace(self.resolve(name, node.span), span=node.span)
        if name in draft.observed:
            return Given(draft.observed[name], node.span)
        if name in draft.covariates:
            return Given(draft.column(name), node.span)
        for known in (self.sizes, CONSTANTS):
            if name in known:
                return Given(known[name], node.span)
        if name in (STATE, MOVE):
            raise Mistake(f"`{name}` is an index, not a value", node.span, f"Use it as in `a[{name}]`.")
        if name in _CALLABLE and name not in BUILTINS:
            raise Mistake(f"`{name}` needs its brackets", node.span, f"Write `{name}(...)`.")
        if not self.columns_known:
            raise Mistake()
        choices = [*self._definitions, *draft.observed, *draft.covariates, *self.sizes, *CONSTANTS]
        ways = f'List a column in `covariates = c("{name}")`, or declare a parameter with `{name} ~ ...`.'
        hint = suggestion(name, choices[:200]) if len(draft.mistakes) < 100 else ""
        raise Mistake(f"`{name}` is not defined", node.span, f"{hint} {ways}".strip())

    def _index(self, node: tree.Node) -> Given:
        """A position, a label, or the name of what an axis runs over. `1>2` is a move's label."""
        match node:
            case tree.Name(name) if name not in self._definitions and name not in self.sizes:
                return Given(Word(name), node.span)
            case tree.Operation(origin, ((">", destination),)):
                ends = [self._index(end).value for end in (origin, destination)]
                states: dict[float, str] = dict(enumerate(self.draft.states, 1))
                return Given(
                    ">".join(states.get(e, f"{e}") if isinstance(e, float) else f"{e}" for e in ends),
                    node.span,
                )
        return self.evaluate(node)

    def _operation(self, node: tree.Operation) -> Value:
        operands = [self.evaluate(node.first), *(self.evaluate(operand) for _, operand in node.rest)]
        chains = [specs_of(operand.value) for operand in operands]
        if all(chains) and all(symbol == "+" for symbol, _ in node.rest):
            self.draft.spend(sum(map(len, chains)), node.span)
            return Chain(tuple(spec for chain in chains for spec in chain))
        result = operands[0]
        for (symbol, operand), right in zip(node.rest, operands[1:], strict=True):
            span = Span(node.span.start, operand.span.end)
            result = Given(apply_operator(self.draft, symbol, result, right, span), span)
        return result.value

    def _call(self, node: tree.Call) -> Given:
        name = node.function.text
        values = {id(argument): self.evaluate(argument.value) for argument in node.arguments}
        if name == "list":
            items = tuple((a.name.text if a.name else None, values[id(a)]) for a in node.arguments)
            return Given(Listing(items), node.span)
        if name in SPECS:
            arguments = {key: values[id(a)] for key, a in match_arguments(node, SPECS[name]).items()}
            spec = Spec(name, without_nulls(arguments), node.function.span)
            if spec.size > MAX_TERMS:
                raise Mistake(f"a density may hold at most {MAX_TERMS:,} priors", spec.span)
            return Given(spec, node.span)
        if name not in BUILTINS:
            hint = suggestion(name, _CALLABLE) if len(self.draft.mistakes) < 100 else ""
            raise Mistake(f"there is no density or function `{name}`", node.function.span, hint)
        function, signature, needed = BUILTINS[name]
        if signature is None:
            spans = [argument.value.span for argument in node.arguments]
            labels = tuple("".join(self._text[s.start : s.end].split()).strip("`") for s in spans)
            return Given(function(self.draft, node.span, *values.values()), node.span, labels)
        arguments = without_nulls({key: values[id(a)] for key, a in match_arguments(node, signature).items()})
        if absent := [key for key in signature[:needed] if key not in arguments]:
            raise Mistake(f"`{name}` needs its argument `{absent[0]}`", node.span)
        return Given(function(self.draft, node.span, **arguments), node.span)
