"""Runs NUTS on a model's NumPyro program, on every core."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from hmmc.backends.cores import available_cores
from hmmc.backends.numpyro.chain import Chain, Transitions, blank_arguments
from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.executable import own_stream
from hmmc.backends.numpyro.whitening import DENSE_SIZE, Whitening
from hmmc.backends.sampling import Chains, Launch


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
