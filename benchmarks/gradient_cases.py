"""Models to time a gradient on: each as a `.hmm` text, and by hand in JAX for the peers."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

STAYING = 0.9


@dataclass(frozen=True)
class Case:
    """`log_density` and `transition` take the `values`, by hmmc's idents, and the columns of the `table`.

    With an `id` column, the peers get every column padded to (sequences, longest).
    """

    text: str
    table: dict
    values: dict
    log_density: Callable
    transition: Callable = lambda values, table: values["transition"]


def sticky_states(K, T, rng):
    return np.cumsum(rng.integers(1, K, T) * (rng.random(T) > STAYING)) % K


def _start_and_moves(K):
    leaving = (1 - STAYING) / (K - 1)
    return {"initial": np.full(K, 1 / K), "transition": leaving + (STAYING - leaving) * np.eye(K)}


def _normal(y, mu, sigma):
    return -0.5 * ((y[..., None] - mu) * (1 / sigma)) ** 2 - (jnp.log(sigma) + 0.5 * jnp.log(2 * jnp.pi))


def _softmax(K, log_odds):
    source = np.full((K, K), K * (K - 1))
    source[~np.eye(K, dtype=bool)] = np.arange(K * (K - 1))
    return jax.nn.softmax(jnp.concatenate([log_odds, jnp.zeros_like(log_odds[..., :1])], -1)[..., source])


def _ragged(T, sequences, rng):
    lengths = 1 + rng.multinomial(T - sequences, np.full(sequences, 1 / sequences))
    return np.repeat(np.arange(sequences), lengths)


def gaussian(K, T, rng, options=""):
    mu = 2.0 * np.arange(K)
    return Case(
        f"hmm(K = {K}, R = 1, observation = Gaussian(Gaussian(0, 99), Exponential(1)){options})",
        {"y": rng.normal(mu[sticky_states(K, T, rng)])},
        {"mu": mu, "sigma": np.ones(K), **_start_and_moves(K)},
        lambda values, table: _normal(table["y"], values["mu"], values["sigma"]),
    )


def short_sequences(K, T, rng):
    plain = gaussian(K, T, rng, ', sequence = "id"')
    return Case(plain.text, plain.table | {"id": _ragged(T, 2000, rng)}, plain.values, plain.log_density)


def transition_covariates(K, T, rng):
    plain = gaussian(K, T, rng, ", transition = TransitionSoftmax(Gaussian(0, 5), P = 3)")
    slopes = rng.normal([np.log(0.1 / (K - 1)), 0, 0], 0.2, (K * (K - 1), 3))
    return Case(
        plain.text,
        plain.table | {"u1": np.ones(T), "u2": rng.normal(size=T), "u3": rng.normal(size=T)},
        {name: plain.values[name] for name in ("mu", "sigma", "initial")} | {"uBeta": slopes},
        plain.log_density,
        lambda values, table: _softmax(
            K, jnp.stack([table[f"u{i}"] for i in (1, 2, 3)], -1) @ values["uBeta"].T
        ),
    )


def counts(K, T, rng):
    rates = (1.5 + np.arange(K)) ** 2
    y = rng.poisson(rates[sticky_states(K, T, rng)]).astype(float)
    constant = np.asarray(special.gammaln(y + 1)).mean()
    return Case(
        f"hmm(K = {K}, R = 1, observation = Poisson(Gamma(2, 0.1)))",
        {"y": y},
        {"lambda": rates, **_start_and_moves(K)},
        lambda values, table: table["y"][:, None] * jnp.log(values["lambda"]) - (values["lambda"] + constant),
    )


def overdispersed_counts(K, T, rng):
    def log_density(values, table):
        y, mu, phi = table["y"][:, None], values["mu"], values["phi"]
        rising = special.gammaln(np.arange(largest + 1)[:, None] + phi) - special.gammaln(phi)
        return rising[table["y"]] - y * jnp.log1p(phi / mu) - (phi * jnp.log1p(mu / phi) + constant)

    mu, phi = (1.5 + np.arange(K)) ** 2, np.full(K, 8.0)
    y = rng.negative_binomial(8, 8 / (8 + mu[sticky_states(K, T, rng)]))
    largest, constant = y.max(), np.asarray(special.gammaln(y + 1.0)).mean()
    return Case(
        f"hmm(K = {K}, R = 1, observation = NegativeBinomialLocation(Gamma(2, 0.1), Gamma(2, 0.1)))",
        {"y": y},
        {"mu": mu, "phi": phi, **_start_and_moves(K)},
        log_density,
    )


def categorical(K, T, rng):
    theta = 0.9 * rng.dirichlet(np.full(12, 0.3), K) + 0.1 / 12
    return Case(
        f"hmm(K = {K}, R = 1, observation = Categorical(Dirichlet(rep(1, 12))))",
        {"y": 1 + rng.multinomial(1, theta[sticky_states(K, T, rng)]).argmax(axis=1)},
        {"theta": theta, **_start_and_moves(K)},
        lambda values, table: jnp.log(values["theta"].T)[table["y"] - 1],
    )


def movement(K, T, rng):
    def log_density(values, table):
        shape, rate = (
            (values["step_mu"] / values["step_sigma"]) ** 2,
            values["step_mu"] / values["step_sigma"] ** 2,
        )
        mu, kappa = values["angle_mu"], values["angle_kappa"]
        constant = (
            shape * jnp.log(rate) - special.gammaln(shape) - jnp.log(2 * jnp.pi * special.i0e(kappa)) - kappa
        )
        weights = jnp.stack([shape - 1, -rate, kappa * jnp.cos(mu), kappa * jnp.sin(mu)])
        return table["statistics"] @ weights + constant

    states, mean, kappa = sticky_states(K, T, rng), 1.0 + np.arange(K) ** 2, 0.5 + np.arange(K)
    step, angle = rng.gamma(4, mean[states] / 4), rng.vonmises(0.1, kappa[states])
    statistics = np.stack([np.log(step), step, np.cos(angle), np.sin(angle)], axis=1)
    return Case(
        f"""hmm(K = {K}, observation = list(step = GammaLocation(LogNormal(0, 3), LogNormal(0, 3)),
            angle = VonMises(Uniform(-pi, pi), Exponential(0.1))))""",
        {"step": step, "angle": angle, "statistics": statistics},
        {"step_mu": mean, "step_sigma": mean / 2, "angle_mu": np.full(K, 0.1), "angle_kappa": kappa}
        | _start_and_moves(K),
        log_density,
    )


def ten_dimensions(K, T, rng):
    def log_density(values, table):
        factor = values["sigma"][:, :, None] * values["L"]
        whiten = jax.scipy.linalg.solve_triangular(
            factor, jnp.broadcast_to(jnp.eye(R), factor.shape), lower=True
        )
        white = jnp.einsum("kij,tj->tki", whiten, table["rows"]) - jnp.einsum(
            "kij,kj->ki", whiten, values["mu"]
        )
        log_root = jnp.log(jnp.linalg.diagonal(factor)).sum(-1)
        return -0.5 * (white**2).sum(-1) - (log_root + R / 2 * jnp.log(2 * jnp.pi))

    R = 10
    mu, L = rng.normal(0, 0.5, (K, R)), np.linalg.cholesky(0.3 + 0.7 * np.eye(R))
    rows = mu[sticky_states(K, T, rng)] + rng.normal(size=(T, R)) @ L.T
    return Case(
        f"hmm(K = {K}, R = {R}, observation = MVGaussianCor(Gaussian(0, 5), LKJCor(2), Exponential(1)))",
        {f"y{i + 1}": rows[:, i] for i in range(R)} | {"rows": rows},
        {"mu": mu, "L": np.tile(L, (K, 1, 1)), "sigma": np.ones((K, R)), **_start_and_moves(K)},
        log_density,
    )


def regression(K, T, rng):
    x, slopes = np.c_[np.ones(T), rng.normal(size=(T, 3))], np.c_[2.0 * np.arange(K), rng.normal(size=(K, 3))]
    y = rng.normal((x * slopes[sticky_states(K, T, rng)]).sum(axis=1))
    return Case(
        f"hmm(K = {K}, R = 1, observation = RegGaussian(Exponential(1), Gaussian(0, 99), M = 4))",
        {f"x{i + 1}": x[:, i] for i in range(4)} | {"y": y, "design": x},
        {"xBeta": slopes, "sigma": np.ones(K), **_start_and_moves(K)},
        lambda values, table: _normal(table["y"], table["design"] @ values["xBeta"].T, values["sigma"]),
    )


def random_effects(K, T, rng):
    plain, groups, moves = gaussian(K, T, rng), 50, K * (K - 1)
    return Case(
        f"""tau ~ Exponential(1); m[state] ~ Gaussian(0, 99); e[id] ~ Gaussian(0, 1)
        g[move] ~ Gaussian(0, 5); z[id, move] ~ Gaussian(0, 1)
        hmm(K = {K}, R = 1, sequence = "id", observation = Gaussian(m[state] + tau * e[id], Exponential(1)),
            transition = TransitionLogit(g[move] + tau * z[id, move]))""",
        plain.table | {"id": _ragged(T, groups, rng)},
        {"tau": np.array(0.2), "m": plain.values["mu"], "sigma": np.ones(K), "initial": np.full(K, 1 / K)}
        | {"g": np.full(moves, np.log(0.1 / (K - 1)))}
        | {"e": rng.normal(size=groups), "z": rng.normal(size=(groups, moves))},
        lambda values, table: _normal(
            table["y"] - values["tau"] * values["e"][:, None], values["m"], values["sigma"]
        ),
        lambda values, table: _softmax(K, values["g"] + values["tau"] * values["z"]),
    )


# (case, K, T)
SIZES = [
    *((gaussian, K, 20_000) for K in (2, 3, 4, 8, 16)),
    *((gaussian, K, 5_000) for K in (32, 64)),
    *((gaussian, 3, T) for T in (100, 500, 100_000, 1_000_000)),
    *(
        (case, K, 20_000)
        for case in (counts, categorical, movement, ten_dimensions, regression, transition_covariates)
        for K in (3, 16)
    ),
    *((case, K, 20_000) for case in (overdispersed_counts, short_sequences, random_effects) for K in (3, 16)),
]
