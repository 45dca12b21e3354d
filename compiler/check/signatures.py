"""The arguments of everything that a model file can call, matched by name or position as in R."""

from collections.abc import Sequence

from hmmc.compiler.check.values import Given, Mistake
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.grammar.diagnostics import near_spelling
from hmmc.grammar.tree import Argument, Call

OPTIONS = ("bounds", "trunc", "ordered", "equal")

# Those after "*" go by name only.
MODEL = (
    *("K", "R", "observation", "initial", "transition", "name", "*", "duration", "allowed"),
    *("columns", "covariates", "sequence", "time", "step", "states", "known"),
)
SHORTHAND = {
    "ZeroInflated": ("density", "p", "*", *OPTIONS),
    "RegGaussian": ("sigma", "xBeta", "M", "*", "x", *OPTIONS),
    "RegBernoulliLogit": ("xBeta", "M", "*", "x", *OPTIONS),
    "RegBinomialLogit": ("xBeta", "M", "N", "*", "x", *OPTIONS),
    "RegBinomialProbit": ("xBeta", "M", "N", "*", "x", *OPTIONS),
    "RegCategoricalSoftmax": ("xBeta", "M", "N", "*", "x", *OPTIONS),
}
LINKS = {
    "InitialFixed": ("pi",),
    "InitialSoftmax": ("vBeta", "Q", "*", "v"),
    "Stationary": (),
    "TransitionFixed": ("A",),
    "TransitionMatrix": ("A",),
    "TransitionSoftmax": ("uBeta", "P", "*", "u"),
    "TransitionLogit": ("expression",),
}
SPECS = {
    name: (*(a.name for a in family.arguments), *(["N"] if name == "Categorical" else []), "*", *OPTIONS)
    for name, family in FAMILIES.items()
} | {**SHORTHAND, **LINKS}

# What other software calls things, where spelling alone would not lead to ours.
_OTHER_NAMES = {
    "normal": "Gaussian",
    "norm": "Gaussian",
    "dnorm": "Gaussian",
    "halfnormal": "Gaussian",
    "studentt": "Student",
    "student_t": "Student",
    "mvnormal": "MVGaussian",
    "plogis": "inv_logit",
    "qlogis": "logit",
    "pnorm": "Phi",
    "mean": "mu",
    "loc": "mu",
    "sd": "sigma",
    "scale": "sigma",
    "df": "nu",
    "prob": "theta",
    "size": "N",
}


def suggestion(word: str, choices: Sequence[str]) -> str:
    ours = _OTHER_NAMES.get(word.casefold())
    return f"Did you mean `{ours}`?" if ours in choices else near_spelling(word, choices)


def match_arguments(call: Call, signature: Sequence[str]) -> dict[str, Argument]:
    function = call.function.text
    names = [name for name in signature if name != "*"]
    matched: dict[str, Argument] = {}
    for argument in call.arguments:
        if (name := argument.name) is None:
            continue
        if name.text not in names:
            usual = ", ".join(n for n in names if n not in OPTIONS) or "none"
            hint = suggestion(name.text, names) or f"Its arguments are: {usual}."
            raise Mistake(f"`{function}` has no argument `{name.text}`", name.span, hint)
        if name.text in matched:
            raise Mistake(f"`{name.text}` is given twice", name.span, "Keep one of them.")
        matched[name.text] = argument
    positional = signature[: signature.index("*")] if "*" in signature else signature
    free = (name for name in positional if name not in matched)
    for argument in call.arguments:
        if argument.name is None:
            if (slot := next(free, None)) is None:
                hint = f"By position it takes: {', '.join(positional) or 'nothing'}. Others go by name."
                raise Mistake(f"`{function}` has too many arguments", argument.value.span, hint)
            matched[slot] = argument
    return matched


def without_nulls(arguments: dict[str, Given]) -> dict[str, Given]:
    return {name: given for name, given in arguments.items() if given.content is not None}
