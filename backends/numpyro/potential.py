"""A generated module's `model`, traced as JAX functions of one vector of free coordinates.

Only compilation needs this file, so a run that finds its programs in the cache never imports NumPyro.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform, biject_to

from hmmc.backends.numpyro.runtime.supports import Between, Simplex

Likelihood = Callable[[dict[str, Any], Any], Any]


def load_module(source: str) -> ModuleType:
    """Runs a generated module, and takes back its switch to 64 bits, which is for scripts."""
    module, before = ModuleType("hmmc_model"), jax.config.read("jax_enable_x64")
    exec(compile(source, "<hmmc model>", "exec"), vars(module))
    jax.config.update("jax_enable_x64", before)
    return module


class Potential:
    """Its methods take `density.Inputs`. A `faster` likelihood replaces the module's own."""

    def __init__(self, source: str, coordinates: dict[str, slice], faster: Likelihood | None) -> None:
        self._model, self._coordinates, self._faster = load_module(source).model, coordinates, faster
        # Being jitted, it is traced once for all the programs that call it.
        self.value_and_grad = jax.jit(jax.value_and_grad(self._log_density))

    def _log_density(self, x: Any, with_prior: Any, with_jacobian: Any, inputs: Any) -> Any:
        faster = self._faster
        sites, log_jacobian = self._at(x, inputs, faster and (lambda values, _: faster(values, inputs.tuned)))
        terms = {name: jnp.sum(site["fn"].log_prob(site["value"])) for name, site in sites.items()}
        log_prior = sum(terms.pop(ident) for ident in self._coordinates)
        total = (
            sum(terms.values())
            + jnp.where(with_prior, log_prior, 0)
            + jnp.where(with_jacobian, log_jacobian, 0)
        )
        # NaN and +inf come from values that have rounded onto the edge of their domain.
        return jnp.where(total < jnp.inf, total, -jnp.inf)

    def constrain(self, x: Any, inputs: Any) -> Any:
        """The parameters, flattened and laid end to end."""
        sites, _ = self._at(x, inputs, _no_likelihood)
        return jnp.concatenate([jnp.ravel(sites[ident]["value"]) for ident in self._coordinates])

    def unconstrain(self, flat: Any, inputs: Any) -> Any:
        """The inverse of `constrain`."""
        free, used = [], 0

        def value(_: str, shape: tuple[int, ...], transform: Any) -> Any:
            nonlocal used
            start, used = used, used + int(np.prod(shape))
            free.append(jnp.ravel(transform.inv(flat[start:used].reshape(shape))))
            return flat[start:used].reshape(shape)

        self._sites(value, inputs, _no_likelihood)
        return jnp.concatenate(free)

    def _at(self, x: Any, inputs: Any, likelihood: Likelihood | None) -> tuple[dict[str, Any], Any]:
        log_jacobians = []

        def value(ident: str, shape: tuple[int, ...], transform: Any) -> Any:
            free = x[self._coordinates[ident]].reshape(transform.inverse_shape(shape))
            natural = transform(free)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free, natural)))
            return natural

        return self._sites(value, inputs, likelihood), sum(log_jacobians)

    def _sites(self, value: Callable[..., Any], inputs: Any, likelihood: Likelihood | None) -> dict[str, Any]:
        """The model's sample sites, when each parameter is `value(ident, shape, transform)`."""

        def substitute(site: dict[str, Any]) -> Any:
            if (ident := site["name"]) not in self._coordinates:
                return None
            transform = _transform(site["fn"].support, site["fn"].shape())
            if ident in inputs.anchors and isinstance(transform, AffineTransform):
                transform = _anchored(transform, *inputs.anchors[ident])
            return value(ident, site["fn"].shape(), transform)

        # The transforms keep every value valid, so NumPyro's checks would only add work to each gradient.
        with numpyro.validation_enabled(False), handlers.trace() as sites:
            handlers.substitute(self._model, substitute_fn=substitute)(likelihood, **inputs.own)
        return {name: site for name, site in sites.items() if site["type"] == "sample"}


def _transform(support: Any, shape: tuple[int, ...]) -> Any:
    """NumPyro's map onto a support, except where that clips, which flattens the density near an edge."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support is constraints.simplex:
        return Simplex(np.ones(shape))
    if isinstance(support, constraints.interval):
        return Between(support.lower_bound, support.upper_bound)
    return biject_to(support)


def _anchored(prior: Any, information: Any, estimate: Any) -> Any:
    """Standardises an effect by its conditional posterior, were its likelihood Gaussian (Kleppe 2019).

    That is the non-centred form where the prior is the narrower, and the centred one where it is not.
    """
    share = 1 / (1 + information * prior.scale**2)
    return AffineTransform(share * prior.loc + (1 - share) * estimate, prior.scale * jnp.sqrt(share))


def _no_likelihood(*_: Any) -> float:
    return 0.0
