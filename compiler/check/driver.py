"""The whole front end: text to a checked `Model`."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

from hmmc.compiler.check import chain, header, named
from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.observation import check_observation
from hmmc.compiler.check.scope import Scope
from hmmc.compiler.check.slots import lag_too_long
from hmmc.compiler.check.statements import Statements
from hmmc.compiler.check.values import Given, Matrix, Mistake, describe, texts
from hmmc.compiler.ir import Constant, Model, Parameter
from hmmc.grammar.diagnostics import Diagnostic, ModelError, Span
from hmmc.grammar.parse import normalise, parse


def check_text(text: str, origin: str = "model", overrides: Mapping[str, Any] | None = None) -> Model:
    """Raise `ModelError` with every mistake. `origin` names the file, and is the default title."""
    text = normalise(text)
    draft = Draft()
    syntax, draft.mistakes = parse(text)
    if syntax is not None:
        scope = Scope(draft, text)
        try:
            with draft.reporting():
                model = _check(
                    draft, scope, Statements(scope, syntax, overrides or {}), PurePath(origin).stem
                )
        except RecursionError:
            draft.mistakes.append(Diagnostic("this model is nested too deeply to be checked", Span(0, 1)))
        if not draft.mistakes:
            return model
    raise ModelError(draft.mistakes, text, origin)


def _check(draft: Draft, scope: Scope, statements: Statements, default_name: str) -> Model:
    """Each part is checked even if one before it failed, unless it depends on that one."""

    @cache
    def argument(name: str) -> Given | None:
        given = statements.arguments[name]() if name in statements.arguments else None
        return None if given is None or given.content is None else given

    if not statements.arguments:
        _absent(statements)
    draft.states = header.read_states(argument, statements.span)
    scope.sizes["K"] = float(draft.K)
    covariates = None
    with draft.reporting():
        covariates = texts(given, "`covariates`") if (given := argument("covariates")) else ()
    draft.covariates, scope.columns_known = list(covariates or ()), covariates is not None
    default_columns = header.read_columns(draft, argument, statements.listed_columns(), statements.span)
    scope.sizes["R"] = float(len(draft.observed))
    semi_markov = statements.is_given("duration")
    allowed = chain.check_allowed(draft, None, semi_markov)
    with draft.reporting():
        allowed = chain.check_allowed(draft, argument("allowed"), semi_markov)
    draft.allowed = allowed

    steps: dict[str, Callable[[], Any]] = {
        "name": lambda: _title(argument("name"), default_name),
        "layout": lambda: header.read_layout(draft, argument, default_columns),
        "names": statements.declare_all,
        "emissions": lambda: check_observation(draft, argument("observation") or _absent(statements)),
        "transition": lambda: chain.check_transition(draft, argument("transition"), semi_markov),
        "initial": lambda: chain.check_initial(draft, argument("initial")),
        "durations": lambda: chain.check_durations(draft, given) if (given := argument("duration")) else (),
        "unused": statements.check_unused,
    }
    parts = dict(zip(steps, draft.each(lambda step: step(), steps.values()), strict=True))
    named.wrap_angles(draft)
    arrays = draft.arrays.values()
    parameters = [array for array in arrays if isinstance(array, Parameter)]
    model = Model(
        name=parts["name"],
        states=draft.states,
        parameters=tuple(sorted(parameters, key=lambda p: p.name == "transition")),
        constants=tuple(array for array in arrays if isinstance(array, Constant)),
        derived=tuple(draft.derived),
        emissions=parts["emissions"],
        initial=parts["initial"],
        transition=parts["transition"],
        allowed=draft.allowed,
        durations=parts["durations"],
        covariates=tuple(draft.covariates),
        layout=parts["layout"],
        conditions=tuple(dict.fromkeys(draft.conditions)),
        notes=tuple(dict.fromkeys(draft.notes)),
    )
    for column in model.initial_features:
        if column.lag and (start := argument("initial")):
            raise lag_too_long("the first row's equilibrium", column, start.span)
    for factor, levels in draft.picked_levels.items():
        model = model.with_levels(factor, tuple(levels))
    return model


def _absent(statements: Statements) -> Given:
    hint = (
        "A small model is `hmm(K = 2, observation = Gaussian(mu = Gaussian(0, 10), sigma = Exponential(1)))`."
    )
    raise Mistake("the model needs its `observation` densities", statements.span, hint)


def _title(given: Given | None, default: str) -> str:
    if given is not None and not isinstance(given.value, str):
        raise Mistake(f"`name` is a title in quotes, not {describe(given.value)}", given.span)
    return given.value or default if given else default


def constant_value(text: str) -> Any:
    """The value of an option such as `--set`: a constant of the language, or else the text itself."""
    draft = Draft()
    syntax, draft.mistakes = parse(text)
    if not syntax or len(syntax) > 1 or syntax[0].target:
        return text
    value = Scope(draft, text).evaluate(syntax[0].value).content
    if draft.mistakes or not isinstance(value, float | str | tuple | Matrix | None):
        return text
    return value.rows if isinstance(value, Matrix) else value
