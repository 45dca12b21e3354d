"""Hypothesis strategies for the text of valid models."""

from hypothesis import strategies as st

REAL = [
    "Gaussian(0, 2)",
    "Student(1, 1, 5)",
    "Uniform(-2, 3)",
    "Laplace(0, 1, trunc = list(-1, NULL))",
    "0.5",
]
POSITIVE = [
    "Gamma(4, 2)",
    "LogNormal(0, 0.3)",
    "Gaussian(1, 0.3, bounds = list(0.2, 4))",
    "Uniform(1, 3)",
    "2",
]
UNIT = ["Beta(2, 3)", "Uniform(0.1, 0.9)", "Gaussian(0.5, 0.2)", "0.3"]
CONTINUOUS = {
    "Gaussian": (REAL, POSITIVE),
    "Student": (REAL, POSITIVE, POSITIVE),
    "Laplace": (REAL, POSITIVE),
    "LogNormal": (REAL, POSITIVE),
    "GammaLocation": (POSITIVE, POSITIVE),
    "Weibull": (POSITIVE, POSITIVE),
}
COUNTS = {"Poisson": (POSITIVE,), "NegativeBinomialLocation": (POSITIVE, POSITIVE), "Geometric": (UNIT,)}


@st.composite
def density(draw, families):
    name = draw(st.sampled_from(sorted(families)))
    return f"{name}({', '.join(draw(st.sampled_from(choices)) for choices in families[name])})"


def chain(draw, strategy, counts):
    return " +\n".join(draw(strategy) for _ in range(draw(st.sampled_from(counts))))


@st.composite
def models(draw):
    K, R = draw(st.integers(2, 4)), draw(st.integers(1, 3))
    families = st.sampled_from([CONTINUOUS, COUNTS])
    if draw(st.booleans()):
        observation = chain(draw, density(draw(families)), [1, K, R, K * R])
    else:
        columns = (f"`col {r}` = {chain(draw, density(draw(families)), [1, K])}" for r in range(R))
        observation = f"list({', '.join(columns)})"
    factor = st.sampled_from(["Beta(1, 1)", "Beta(2, 0.8)", "Gaussian(0.5, 1)"])
    joint = st.sampled_from(["Dirichlet(rep(1, K))", "Dirichlet(1:K)"])
    initial = [
        "NULL",
        "Stationary()",
        "InitialFixed(rep(1 / K, K))",
        draw(joint),
        chain(draw, factor, [1, K]),
    ]
    transition = ["NULL", chain(draw, joint, [1, K]), chain(draw, factor, [1, K, K * K])]
    duration = ["NULL", "NULL", chain(draw, density(COUNTS), [1, K])]
    initial, transition, duration = (draw(st.sampled_from(each)) for each in (initial, transition, duration))
    return f"hmm({K}, {R}, {observation}, {initial}, {transition}, duration = {duration})"
