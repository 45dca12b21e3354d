"""A model that is quick to calibrate, and a way to do it in this process, where a test can plant faults."""

from concurrent.futures import ThreadPoolExecutor

SMALL = """
m[state] ~ Gaussian(0, 5)
gap := m[2] - m[1]
hmm(K = 2, observation = Gaussian(m[state], 0.5), initial = Stationary(), transition = Dirichlet(c(4, 4)))
"""
ROWS = 30
SHORT = {"chains": 2, "draws": 100}


def calibrate_here(model, store, runs, T=ROWS, **options):
    with ThreadPoolExecutor(1) as thread:
        return model.calibrate(T, runs, executor=thread, store=store, progress=False, **SHORT | options)
