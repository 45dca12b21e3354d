"""Texts that are nearly models, for fuzzing: mutants of the corpus, and calls built from the signatures."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from hmmc.compiler.check.builtins import BUILTINS
from hmmc.compiler.check.signatures import SHORTHAND, SPECS
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import POSITIVE, PROBABILITY, REAL_VECTOR
from hmmc.grammar import tree
from hmmc.grammar.parse import parse

TESTS = Path(__file__).parent
TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|<-|:=|==|\n|\S')
ODD = (
    '0; 1; -1; 0.5; 3; 1e308; 1e-320; Inf; -Inf; NULL; TRUE; ""; "M"; c(); list(); 1:2; diag(2); K; R; y; pi'
)


def corpus(name):
    return re.findall(r"(?ms)^=== .*?\n(.*?)^---$", (TESTS / "language" / name).read_text(encoding="utf-8"))


def spans(node):
    """Where each expression under a node of the syntax tree stands."""
    if isinstance(node, list | tuple):
        return [span for part in node for span in spans(part)]
    if not isinstance(node, tree.Node | tree.Statement | tree.Argument):
        return []
    children = [child for field, child in vars(node).items() if field not in ("function", "name")]
    return [node.span, *spans(children)] if isinstance(node, tree.Node) else spans(children)


GOOD = corpus("good.txt") + [path.read_text(encoding="utf-8") for path in sorted(TESTS.rglob("*.hmm"))]
SEEDS = GOOD + corpus("bad.txt")
WORDS = sorted({token for text in SEEDS for token in TOKEN.findall(text)} | {*SPECS, *BUILTINS})
PHRASES = sorted({text[span.start : span.end] for text in SEEDS for span in spans(parse(text)[0])})


def any_text(rng):
    text = rng.choice([rng.choice(SEEDS), rng.choice(GOOD), Writer(rng).model(), Writer(rng).model()])
    for mutate in rng.choices([spliced, retyped], [3, 1], k=rng.choice([0, 0, 1, 2]) or text in SEEDS):
        text = mutate(rng, text)
    return text


def spliced(rng, text):
    """One expression replaced by an odd value, another of the text's own, one of the corpus or a new one."""
    if not (places := spans(parse(text)[0])):
        return text
    place, other = rng.choices(places, k=2)
    options = [*rng.sample(ODD.split("; "), 2), text[other.start : other.end], rng.choice(PHRASES)]
    return text[: place.start] + rng.choice([*options, Writer(rng).expression(2)]) + text[place.end :]


def retyped(rng, text):
    """One token dropped, doubled, or replaced by another or by any character."""
    tokens = TOKEN.findall(re.sub("#.*", "", text)) or [""]
    i = rng.randrange(len(tokens))
    tokens[i] = rng.choice(
        ["", f"{tokens[i]} {tokens[i]}", chr(rng.randrange(0x2100)), *rng.sample(WORDS, 3)]
    )
    return " ".join(tokens)


NAMED = {
    "a": "a ~ Gaussian(0, 1)",
    "s": "s ~ Gamma(2, 1)",
    "p": "p ~ Beta(1, 1)",
    "m": "m[state] ~ Gaussian(0, 1, ordered = TRUE)",
    "g": "g[move] ~ Gaussian(0, 1)",
    "b": "b[sex] ~ Gaussian(0, 1)",
    "z": "t ~ Exponential(1); z[id, state] ~ Student(0, t, 4)",
    "e": "e ~ Dirichlet(c(1, 1, 1))",
    "S": "S ~ Wishart(R + 2, diag(R))",
}
IN_PRIORS = ["a", "s", "p", "e[1]", "m[1]", "m[K]", 'b["M"]', "0", "1", "2", "0.5", "-1"]
IN_LINKS = [*IN_PRIORS, "x", "scale(x)", "b[sex]", '(sex == "M")']
IN_DENSITIES = [*IN_LINKS, "m[state]", "z[id, state]", "lag(x)", "(1:K)[state]"]
UNIVARIATE = [name for name, f in FAMILIES.items() if not f.support.rank]
CONTINUOUS = [name for name in UNIVARIATE if FAMILIES[name].support.space != "integer"]
COUNTS = [name for name in UNIVARIATE if name not in CONTINUOUS]
VECTORS = [name for name, family in FAMILIES.items() if family.support.rank == 1]
SHORTHAND_DOMAINS = {"sigma": POSITIVE, "p": PROBABILITY, "xBeta": REAL_VECTOR}


@dataclass
class Writer:
    """Writes mostly what each place wants, so that a text gets past the first checks."""

    rng: Random

    def one(self, *options):
        """A random option, which is called if it is a function."""
        chosen = self.rng.choice(options)
        return chosen() if callable(chosen) else chosen

    def expression(self, depth, leaves=IN_DENSITIES):
        def part():
            return self.expression(self.rng.randrange(depth), leaves)

        if not depth:
            return self.one(*leaves) if self.rng.random() < 0.97 else self.one(*ODD.split("; "))
        return self.one(
            lambda: f"({part()} {self.one(*'++--**/^<>', '==')} {part()})",
            lambda: f"({part()} {self.one(*'+-*')} {part()})",
            lambda: f"{self.one('exp', 'abs', 'sin', 'inv_logit', 'Phi', 'log', 'sqrt', 'logit')}({part()})",
            lambda: f"ifelse({part()} > {part()}, {part()}, {part()})",
        )

    def value(self, domain, leaves, size="R"):
        def free():
            return self.expression(self.rng.randrange(4), leaves)

        if domain.rank == 2:
            covariance = domain.space == "covariance"
            return self.one(
                "diag(R)", *["S", "s * S", "InverseWishart(9, diag(R))"] * covariance or ["LKJCor(s)"]
            )
        if domain.space == "simplex":
            shares = f"softmax({free()} * 1:{size})"
            return self.one(shares, f"rep(1 / {size}, {size})", f"Dirichlet(s * 1:{size})", self.prior)
        if domain.space == "integer":
            return self.one("1", "5", "x")
        link = "inv_logit" if domain.upper == 1 else "exp" if domain.lower == 0 else ""
        return self.one("0.5", "0.2", lambda: f"{link}({free()})", self.prior)

    def cut(self, *uppers):
        lower, upper = self.one("NULL", "NULL", "0", "0.1", "1", "-2"), self.one("NULL", "NULL", "3", *uppers)
        return f"list({lower}, {upper})"

    def prior(self):
        option = self.one("ordered = TRUE", "equal = TRUE", f"bounds = {self.cut('0.9', 's')}", *[""] * 9)
        if self.rng.random() < 0.3:
            return self.density(self.one(*CONTINUOUS), IN_PRIORS, option)
        return self.one("Gaussian(0, 1, {})", "Gamma(2, s, {})", "Beta(2, 2, {})").format(option)

    def density(self, name, leaves, option=""):
        if name in FAMILIES:
            size = "R" if FAMILIES[name].support.rank else "3"
            args = [self.value(a.domain, leaves, size) for a in FAMILIES[name].arguments]
        else:
            given = {"density": lambda: self.density(self.one(*UNIVARIATE), leaves), "x": "c(1, x)", "N": "3"}
            given |= {key: partial(self.value, domain, leaves) for key, domain in SHORTHAND_DOMAINS.items()}
            args = [f"{key} = {self.one(given[key])}" for key in SHORTHAND[name] if key in given]
        return f"{name}({', '.join(filter(None, [*args, option]))})"

    def densities(self, names, K):
        option = self.one("", "", "", "", f"trunc = {self.cut()}")
        chosen = self.one([self.one(*names)], [self.one(*names)] * K, self.rng.choices(names, k=K))
        return " + ".join(self.density(name, IN_DENSITIES, option) for name in chosen)

    def shares(self):
        return self.one("rep(1 / K, K)", f"softmax({self.expression(2, IN_LINKS)} * 1:K)")

    def initial(self):
        links = (
            "Stationary()",
            "InitialSoftmax(Gaussian(0, 1), v = c(1, x))",
            f"InitialFixed({self.shares()})",
        )
        return self.one(self.prior, *links)

    def transition(self, K):
        return self.one(
            self.prior,
            "Dirichlet(s)",
            "TransitionSoftmax(Gaussian(0, s), u = c(1, x))",
            f"TransitionLogit(g[move] + {self.expression(2, IN_LINKS)})",
            f"TransitionFixed(rbind({', '.join(self.shares() for _ in range(K))}))",
        )

    def model(self):
        K, R = self.one(1, 2, 2, 2, 3, 3, 4), self.one(1, 1, 1, 2, 3)
        optional = {
            "initial": self.initial(),
            "transition": self.transition(K),
            "duration": self.densities(COUNTS, K),
            "allowed": f"matrix(c({', '.join(self.rng.choices('01111', k=K * K))}), K)",
        }
        args = [K, R, self.densities(self.one(CONTINUOUS, CONTINUOUS, COUNTS, VECTORS, [*SHORTHAND]), K)]
        args += [f"{name} = {text}" for name, text in optional.items() if self.rng.random() < 0.3]
        lines = [f"d := {self.expression(2, IN_PRIORS)}"] * self.one(0, 0, 1)
        lines.append(f'hmm({", ".join(map(str, args))}, covariates = c("x", "sex"))')
        used = set(TOKEN.findall("\n".join(lines)))
        return "\n".join([*(line for name, line in NAMED.items() if name in used), *lines])
