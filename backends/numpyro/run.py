"""Runs a model's NumPyro program: its likelihood at given values, and NUTS on every core."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from hmmc.backends.cores import available_cores
from hmmc.backends.numpyro.chain import Chain, Transitions, blank_arguments
from hmmc.backends.numpyro.data import program_arrays
from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.executable import Executable, on_device, own_stream
from hmmc.backends.numpyro.program import print_program
from hmmc.backends.numpyro.scope import Scope
from hmmc.backends.numpyro.whitening import DENSE_SIZE, Whitening
from hmmc.backends.sampling import Chains, Launch
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Values

_MOST_PORTABLE_STAYS = 10**8  # pairs of a first and a last row; a few seconds of work


def log_likelihood(model: Model, data: Data, values: Values) -> float:
    """By the generated module's own portable recursion, unless that would sum over too many stays."""
    if model.durations and data.T * np.diff(data.starts).max() > _MOST_PORTABLE_STAYS:
        from hmmc.backends.numba import chain, recursions

        return float(recursions.log_likelihood(chain.build_chain(Evaluator(model), values, data)).sum())
    source = print_program(model)
    parameters = {p.ident: np.asarray(values[p.ident], dtype=float) for p in model.parameters}
    arguments = on_device((parameters, program_arrays(Scope(model), data)))

    def build() -> Callable[..., Any]:
        from hmmc.backends.numpyro.potential import load_module

        return load_module(source).log_likelihood

    return float(Executable(f"log_likelihood {source}", build, *arguments)(*arguments))


class NumPyroSampler:
    """Make it before the search for modes, and its program compiles while that runs."""

    def __init__(self, density: LogDensity) -> None:
        self._density = density
        if 0 < density.size <= DENSE_SIZE:
            self._transitions(dense=True)

    def sample(self, launches: Sequence[Launch], draws: int, advance: Callable[[int], object]) -> Chains:
        """`advance` hears of warm-up iterations and draws alike, always in the calling thread."""
        if not self._density.size:
            return Chains({}, {})
        chains = [self._chain(launch) for launch in launches]
        _run_together(chains, draws, advance)
        stats = [chain.stats for chain in chains]
        values = self._density.values(np.stack([chain.free for chain in chains]))
        return Chains(values, {name: np.stack([each[name] for each in stats]) for name in stats[0]})

    def _chain(self, launch: Launch) -> Chain:
        whitening = Whitening.of(launch.centre, launch.scale, self._density.angles)
        return Chain(
            self._transitions(whitening.scale.ndim == 2), self._density.value_and_grad, whitening, launch
        )

    def _transitions(self, dense: bool) -> Transitions:
        density = self._density

        def build() -> Callable[..., Any]:
            from hmmc.backends.numpyro.nuts import run_batch

            value_and_grad, yes = density.potential.value_and_grad, np.True_
            return partial(run_batch, lambda x, arrays: value_and_grad(x, yes, yes, arrays))

        program = density.compiled("nuts", build, density.inputs, *blank_arguments(density.size, dense))

        def transitions(*arguments: Any) -> Any:
            with own_stream():
                return jax.tree.map(np.asarray, program(density.inputs, *arguments))

        return transitions


def _run_together(chains: list[Chain], draws: int, advance: Callable[[int], object]) -> None:
    """Each free core takes the next batch of the chain that has waited longest, so none is left idle."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pool = ThreadPoolExecutor(available_cores(), "hmmc-chain")

    def submit(batches: Any) -> None:
        pool.submit(next, batches, None).add_done_callback(lambda done: finished.put((batches, done)))

    try:
        for chain in chains:
            submit(chain.run(draws))
        running = len(chains)
        while running:
            batches, done = finished.get()
            if (iterations := done.result()) is None:
                running -= 1
            else:
                submit(batches)
                advance(iterations)
    finally:
        pool.shutdown(cancel_futures=True)
