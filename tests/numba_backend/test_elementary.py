import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from hmmc.backends.numba import jit
from hmmc.backends.numba.layout import from_lanes, to_lanes

EXACT = {
    "exp(x)": np.exp,
    "expm1(x)": np.expm1,
    "log(x)": np.log,
    "log1p(x)": np.log1p,
    "inv_logit(x)": expit,
    "log_sum_exp(x, x + x)": lambda x: np.logaddexp(x, 2 * x),
}
SOURCE = f"""
from hmmc.backends.numba.elementary import *
from hmmc.backends.numba.grid import view
from hmmc.backends.numba.jit import kernel

@kernel
def apply(points, results):
    for n in range(len(points)):
        x, out = view(points)[n], view(results, {len(EXACT)})[n]
        {", ".join(f"out[{i}]" for i in range(len(EXACT)))} = {", ".join(EXACT)}
"""
SIZES = np.r_[np.geomspace(1e-300, 700, 3000), np.linspace(0, 3, 3001), np.geomspace(800, 1e300, 300), np.inf]


@pytest.mark.parametrize("call", EXACT)
def test_lanes_agree_with_the_c_library_everywhere(call):
    x = np.r_[SIZES, -SIZES, np.nan]
    points = to_lanes(x)
    results = np.empty((len(points), len(EXACT), points.shape[1]))
    jit.run(jit.load_source(SOURCE).apply, points, results)
    with np.errstate(all="ignore"):
        expected = EXACT[call](x)
    found = from_lanes(results, len(x))[list(EXACT).index(call)]
    assert_allclose(found, expected, rtol=1e-15, atol=4e-16 if call.startswith("log_sum") else 0)
