"""Models just within each limit are usable, and those past one are refused, in capped memory and time."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")

MODEL = "hmm(2, 1, Poisson(1))"
FREE = "Gaussian(Gaussian(0, 1), Exponential(1))"
CAPPED = f"""
import json, resource, sys, hmmc
hmmc.parse({MODEL!r})
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for text in json.load(sys.stdin):
    try:
        model = hmmc.parse(text)
        model.explain(), model.compile("stan"), model.compile("numpyro")
        print("usable")
    except hmmc.ModelError as error:
        print(error.diagnostics[0].message)
"""


def outcomes(texts):
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, input=json.dumps(list(texts)), capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout.splitlines()


def mean(expression):
    return f"a ~ Gaussian(0, 1)\nhmm(2, 1, Gaussian({expression}, 1))"


def chained(first, step, count):
    """Names that are each made from the one before."""
    return f"x0 {first}\n" + "".join(f"x{i + 1} <- {step.format(f'x{i}')}\n" for i in range(count))


# A model of size n, the largest n that is allowed, and what is said of a larger one.
EDGES = [
    (lambda n: f"hmm({n}, 1, {FREE})", 200, "`K` must be"),
    (lambda n: f"hmm(2, {n}, {FREE})", 200, "`R` must be"),
    (lambda n: f"hmm({n}, 200, Poisson(Gamma(2, 1)))", 50, "K times R"),
    (lambda n: f"hmm(2, 1, RegGaussian(1, Gaussian(0, 1), {n}))", 200, "`M` must be"),
    (lambda n: f"{MODEL}#".ljust(n), 1_000_000, "characters"),
    (lambda n: mean("sin(" * (n - 2) + "a" + ")" * (n - 2)), 40, "nested at most 40"),
    (lambda n: chained("<- a", "sin({})", n - 1) + mean(f"x{n - 1}"), 60, "nested 60 deep"),
    (lambda n: mean(f"(1:{n})[2]"), 40_000, "40,000 entries"),
    (lambda n: mean("+".join(f"sin({i + 2} * a)" for i in range(n))), 499, "2,000 terms"),
    (lambda n: chained("<- 1:40000", "-{}", n) + MODEL, 23, "more arithmetic"),
    (lambda n: mean(f"lag(lag(y, {n - 1}))"), 10_000, "10,000 rows"),
]

FAR_PAST = {
    "(" * 100_000: "nested at most 40",
    mean("-" * 100_000 + "1"): "nested at most 60",
    mean("2^" * 50_000 + "2"): "nested at most 60",
    "".join(f"x{i} <- x{i + 1}\n" for i in range(5000)) + "x5000 <- 1\n" + MODEL: "nested at most 60",
    "hmm(1e6, 1e6, Poisson(1))": "`K` must be",
    mean("diag(40000)"): "40,000 entries",
    mean("((((3 * a)^60)^60)^60)^1e9"): "no finite value",
    "b ~ Gaussian(0, 1); s ~ Gamma(2, 1)\n" + mean("Uniform(sin(s), a * b * (1e-320 - b))"): "0 or more",
    chained("<- 1", "c({0}, {0})", 99) + MODEL: "40,000 entries",
    chained("<- Poisson(1)", "{0} + {0}", 99) + MODEL: "40,000 entries",
    chained("~ Beta(1, 1)", "{0} * sin({0})", 99) + MODEL: "2,000 terms",
    chained("<- Gamma(2, 1)", "Gamma({0}, {0})", 50) + "hmm(2, 1, Poisson(x50))": "2,000 priors",
    chained("<- 1:40000", "-{}", 5000) + MODEL: "more arithmetic",
    chained("~ Beta(1, 1)", "{0} * sin({0})", 7) + "d := rep(x7, 40000)\n" + MODEL: "more arithmetic",
    "g[move] ~ Gaussian(0, 1)\nd := g\nhmm(200, 1, Poisson(1))": "more arithmetic",
    "D <- diag(200)\n" + "".join(f"S{i} ~ Wishart(300, D)\n" for i in range(1000)) + MODEL: "more arithmetic",
}


def test_a_model_at_a_limit_checks_explains_and_compiles():
    assert outcomes(write(largest) for write, largest, _ in EDGES) == ["usable"] * len(EDGES)


def test_a_model_past_a_limit_is_refused():
    cases = {write(largest + 1): said for write, largest, said in EDGES} | FAR_PAST
    for expected, found in zip(cases.values(), outcomes(cases), strict=True):
        assert expected in found
