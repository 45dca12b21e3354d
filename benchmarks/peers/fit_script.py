"""A whole Gaussian HMM fit as an expert would script it, with its sampler's default settings.

    python fit_script.py numpyro|nutpie|STAN_EXECUTABLE DATA.csv K SEED

It prints the posterior medians of `mu`, and the least bulk ESS. States are sorted by `mu` in each draw, so
that label switching does not count against it.
"""

import json
import os
import sys

import numpy as np

CORES = len(os.sched_getaffinity(0))


def numpyro_model(y, K):
    import numpyro
    import numpyro.distributions as dist
    from scans import scaled_scan

    mu = numpyro.sample("mu", dist.Normal(0, 99).expand([K]))
    sigma = numpyro.sample("sigma", dist.Exponential(1).expand([K]))
    initial = numpyro.sample("initial", dist.Dirichlet(np.ones(K)))
    transition = numpyro.sample("transition", dist.Dirichlet(np.ones((K, K))))
    numpyro.factor("y", scaled_scan(initial, transition, dist.Normal(mu, sigma).log_prob(y[:, None])))


def with_numpyro(y, K, seed):
    import jax
    import numpyro

    numpyro.enable_x64()
    numpyro.set_host_device_count(4)
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(numpyro_model), num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False
    )
    mcmc.run(jax.random.key(seed), y, K)
    return mcmc.get_samples(group_by_chain=True)


def with_nutpie(y, K, seed):
    import jax
    import numpyro
    import nutpie
    from jax.flatten_util import ravel_pytree
    from nutpie.compiled_pyfunc import from_pyfunc

    numpyro.enable_x64()
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    model = numpyro.infer.util.initialize_model(jax.random.key(seed), numpyro_model, model_args=(y, K))
    start, unravel = ravel_pytree(model.param_info.z)
    both = jax.jit(jax.value_and_grad(lambda x: -model.potential_fn(unravel(x))))

    def log_density(x):
        value, gradient = both(x)
        return float(value), np.asarray(gradient)

    compiled = from_pyfunc(
        len(start),
        lambda: log_density,
        lambda *_: lambda x: {"x": x},
        [np.dtype(float)],
        [start.shape],
        ["x"],
    )
    xs = nutpie.sample(compiled, chains=4, cores=CORES, seed=seed, progress_bar=False).posterior["x"].values
    return jax.jit(jax.vmap(jax.vmap(lambda x: model.postprocess_fn(unravel(x)))))(xs)


def with_stan(executable, y, K, seed):
    import cmdstanpy

    data = {"T": len(y), "K": K, "y": y}
    with cmdstanpy.disable_logging():
        program = cmdstanpy.CmdStanModel(exe_file=executable)
        fit = program.sample(data, seed=seed, parallel_chains=CORES, show_progress=False)
    return {name: draws.reshape(4, -1, *draws.shape[1:]) for name, draws in fit.stan_variables().items()}


def main(sampler, path, K, seed):
    from arviz_stats.base import array_stats

    arguments = np.loadtxt(path, skiprows=1), int(K), int(seed)
    samplers = {"numpyro": with_numpyro, "nutpie": with_nutpie}
    draws = samplers[sampler](*arguments) if sampler in samplers else with_stan(sampler, *arguments)
    order = np.argsort(draws["mu"])
    parts = [np.take_along_axis(np.asarray(draws[name]), order, -1) for name in ("mu", "sigma", "initial")]
    rows = np.take_along_axis(np.asarray(draws["transition"]), order[..., None], -2)
    parts.append(np.take_along_axis(rows, order[..., None, :], -1).reshape(*order.shape[:2], -1))
    ess = array_stats.ess(np.concatenate(parts, -1), chain_axis=0, draw_axis=1)
    print(json.dumps({"mu": np.median(parts[0], axis=(0, 1)).tolist(), "ess": ess.min()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
