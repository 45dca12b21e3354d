import numpy as np
import pytest

from hmmc.fitting.ascent import Climber, Surface, polish
from hmmc.fitting.curvature import equilibrate, gaussian_scale, lengths, log_volume, measure


def gaussian(mean, root):
    inverse = np.linalg.inv(root)

    def objective(x):
        z = inverse @ (x - mean)
        return -z @ z / 2, -inverse.T @ z

    return objective


def unwalled(objective, size):
    return Surface(objective, np.full(size, -np.inf), np.full(size, np.inf), np.ones(size))


# Sizes from 1e-8 to 1e6, one coordinate far from zero, and two with a correlation of 1 - 5e-11.
MEAN = np.array([5e6, 1e-6, 0, 0])
ROOT = np.diag([0.1, 1e-8, 1e6, 1]) @ np.array([[1, 0, 0, 0], [0.5, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1e-5]])


def test_the_scale_of_a_badly_conditioned_gaussian_is_exact():
    scale, trusted = gaussian_scale(gaussian(MEAN, ROOT), MEAN, np.ones(4))
    whitened = np.linalg.solve(ROOT, scale)
    assert trusted
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(4), atol=1e-4)
    assert log_volume(scale) == pytest.approx(np.log(np.diag(ROOT)).sum() + 2 * np.log(2 * np.pi), abs=1e-4)


def test_a_climb_reaches_the_top_of_a_badly_conditioned_gaussian():
    surface, x = unwalled(gaussian(MEAN, ROOT), 4), MEAN + ROOT @ [30, -20, 3, 10]
    top, _ = polish(surface, Climber(x, surface(x)[0], np.ones(4)), np.ones(4), rounds=8)
    assert top.resting
    assert top.value > -1e-6


@pytest.mark.parametrize(
    ("objective", "half_drop"),
    [
        (lambda x: (-np.sum(x**4), -4 * x**3), 0.5**0.25),
        (lambda x: (-np.abs(x).sum() / 50, -np.sign(x) / 50), 25),
    ],
    ids=["level top", "kink"],
)
def test_a_misleading_hessian_is_not_trusted_and_the_scale_is_still_usable(objective, half_drop):
    scale, trusted = gaussian_scale(objective, np.zeros(1), np.ones(1))
    assert not trusted
    assert half_drop / 2 <= abs(scale[0, 0]) <= half_drop * 2


def test_a_ridge_is_flat_and_the_direction_across_it_is_measured():
    def objective(x):
        return -((x[0] + 100 * x[1]) ** 2) / 2, -(x[0] + 100 * x[1]) * np.array([1, 100])

    curvature = measure(objective, np.zeros(2), np.eye(2))
    assert curvature.flat.sum() == 1
    assert abs(curvature.scale[:, 0] @ [1, 100]) == pytest.approx(1, rel=1e-4)


def test_a_length_stops_short_of_where_the_density_vanishes():
    def objective(x):
        return (0.0 if abs(x[0]) < 1e-3 else -np.inf), np.zeros(1)

    assert 0.9e-3 < lengths(objective, np.zeros(1), np.eye(1))[0] < 1e-3


def test_thousands_of_scales_come_from_a_few_gradients():
    sd, calls = 10 ** np.random.default_rng(0).uniform(-6, 6, 5000), []

    def objective(x):
        calls.append(x)
        return -np.sum((x / sd) ** 2) / 2, -x / sd**2

    units = equilibrate(objective, np.zeros(5000), np.ones(5000), np.full(5000, np.inf), rounds=8)
    np.testing.assert_allclose(units, sd, rtol=1e-6)
    assert len(calls) < 100
