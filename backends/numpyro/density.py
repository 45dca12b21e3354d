"""A model's log posterior density on unconstrained coordinates: what the search and the sampler see."""

import copy
import math
import threading
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmc.backends.numpyro.data import level_arrays, program_arrays
from hmmc.backends.numpyro.executable import Executable, on_device, signature
from hmmc.backends.numpyro.information import information
from hmmc.backends.numpyro.program import print_program
from hmmc.backends.numpyro.scope import Scope
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model, Parameter, Values
from hmmc.compiler.naming import by_name, shape_of
from hmmc.grammar.diagnostics import HmmcError

if TYPE_CHECKING:
    from hmmc.backends.numpyro.potential import Potential

_CHUNK_NUMBERS = 4096  # in each call that converts many points


class Inputs(NamedTuple):
    """What the compiled programs take besides a point."""

    own: dict[str, Any]  # the arrays of the generated module
    anchors: dict[str, tuple[Any, Any]]  # for each random effect, the data's information and estimate
    tuned: Any  # the arrays of the tuned likelihood, if that is used


class LogDensity:
    """The generated NumPyro `model`, with the tuned likelihood on a CPU unless `portable` is set.

    A point x has `size` coordinates, and zero is inside every domain. Those of an angle are periodic.
    Where the data are impossible the value is -inf and the gradient zero; neither is ever NaN.
    """

    def __init__(self, model: Model, data: Data, *, portable: bool = False) -> None:
        self.model = model
        self._portable = portable or jax.default_backend() != "cpu"
        self._source, self._scope = print_program(model), Scope(model)
        self._programs: dict[str, Executable] = {}  # shared with the results of `with_data`
        self._lock = threading.RLock()
        self._flags = {flags: on_device(flags) for flags in product((False, True), repeat=2)}
        self._bind(data)

    def with_data(self, data: Data) -> Self:
        """The same model on other data. Nothing is compiled again if the shapes are the same."""
        other = copy.copy(self)
        vars(other).pop("potential", None)
        other._bind(data)
        return other

    def anchored(self, x: NDArray[Any]) -> Self:
        """The same posterior, in coordinates that suit its random effects near `x`. Nothing is compiled.

        Effects begin non-centred, which bends the posterior sharply wherever a level has many rows.
        """
        values, other = self.values(x), copy.copy(self)
        anchors = {p.ident: (information(self, x, p), values[p.ident]) for p in _effects(self.model)}
        other.inputs = self.inputs._replace(anchors=on_device(anchors))
        return other

    def _bind(self, data: Data) -> None:
        self.data, parameters = data, self.model.parameters
        self._shapes = {p.ident: shape_of(p, data.encoding) for p in parameters}
        sizes = [_free_size(p, self._shapes[p.ident]) for p in parameters]
        self.size = sum(sizes)
        self.coordinates = dict(zip(self._shapes, _slices(sizes), strict=True))
        self.angles = np.repeat(np.array([p.space == "circle" for p in parameters], bool), sizes)
        anchors = {p.ident: (np.zeros(self._shapes[p.ident]),) * 2 for p in _effects(self.model)}
        if self._portable:
            self._faster, inputs = None, Inputs(program_arrays(self._scope, data), anchors, None)
        else:
            from hmmc.backends.numpyro.tuned import tuned_likelihood

            tuned = tuned_likelihood(self.model, data)
            self._faster = tuned.log_likelihood
            inputs = Inputs(level_arrays(self._scope, data), anchors, tuned.arrays)
        self.inputs: Inputs = on_device(inputs)
        example = np.zeros(self.size), self._flags[True, True], self.inputs
        self._evaluate = self.compiled("evaluate", lambda: _packed(self.potential), *example)
        natural_size = sum(map(math.prod, self._shapes.values()))
        self._constrain = self._converter("constrain", self.size, natural_size)
        self._unconstrain = self._converter("unconstrain", natural_size, self.size)

    @property
    def _prior_inputs(self) -> Inputs:
        levels = {name: self.inputs.own[name] for name in self._scope.levels.values()}
        return Inputs(levels, self.inputs.anchors, None)

    @cached_property
    def potential(self) -> "Potential":
        """The density as JAX functions, for a program that has to be compiled."""
        from hmmc.backends.numpyro.potential import Potential

        return Potential(self._source, self.coordinates, self._faster)

    def compiled(self, name: str, build: Callable[[], Callable[..., Any]], *example: Any) -> Executable:
        """A program that depends on nothing but its `name`, the model and the shapes of its arguments."""
        key = f"{name} {signature(example)}"
        with self._lock:
            if key not in self._programs:
                self._programs[key] = Executable(f"{name} {self._source}", build, *example)
            return self._programs[key]

    def value_and_grad(
        self, x: ArrayLike, *, prior: bool = True, jacobian: bool = True
    ) -> tuple[float, NDArray[Any]]:
        """Without `jacobian` it is the density of the parameters as they are shown, on their natural scale.

        Without `prior`, their domains and bounds still hold. Threads may call this at once.
        """
        packed = self._packed_at(x, prior, jacobian)
        return packed.item(1), packed[2:]

    def log_likelihood(self, x: ArrayLike) -> float:
        return self._packed_at(x, False, False).item(0)

    def _packed_at(self, x: ArrayLike, prior: bool, jacobian: bool) -> NDArray[Any]:
        x = np.asarray(x, dtype=float)
        self._check_point(x.shape)
        return np.array(self._evaluate(x, self._flags[prior, jacobian], self.inputs))

    def _check_point(self, shape: tuple[int, ...]) -> None:
        if shape != (self.size,):
            raise HmmcError(
                f"A point of this density is a vector of {self.size} numbers, not of shape {shape}."
            )

    def values(self, xs: ArrayLike) -> Values:
        """The parameters by ident. Any axes that lead `xs` lead each of them."""
        xs = np.asarray(xs, dtype=float)
        self._check_point(xs.shape[-1:])
        flat = self._constrain(xs, self._prior_inputs)
        parts = zip(self._shapes.items(), _slices(list(map(math.prod, self._shapes.values()))), strict=True)
        return {ident: flat[..., part].reshape(xs.shape[:-1] + shape) for (ident, shape), part in parts}

    def unconstrain(self, values: Values) -> NDArray[Any]:
        """The inverse of `values`. A value on or beyond the edge of its domain need not give finite ones."""
        parts = []
        for ident, shape in self._shapes.items():
            value = np.asarray(values[ident], dtype=float)
            parts.append(value.reshape(*value.shape[: value.ndim - len(shape)], math.prod(shape)))
        return self._unconstrain(np.concatenate(parts, axis=-1) if parts else np.zeros(0), self._prior_inputs)

    def constrain(self, x: ArrayLike) -> dict[str, Any]:
        """The parameters by the names that users see, such as `mu[1]`."""
        return by_name(self.model, self.data.encoding, self.values(x))

    def _converter(
        self, name: str, before: int, after: int
    ) -> Callable[[NDArray[Any], Inputs], NDArray[Any]]:
        """Applies a method of `Potential` along the last axis, in chunks so that one program serves."""
        if not self.model.parameters:
            return lambda points, _: points
        rows = max(1, min(256, _CHUNK_NUMBERS // max(before, after)))
        example = np.zeros((rows, before)), self._prior_inputs
        program = self.compiled(name, lambda: jax.vmap(getattr(self.potential, name), (0, None)), *example)

        def convert(points: NDArray[Any], inputs: Inputs) -> NDArray[Any]:
            count = math.prod(points.shape[:-1])
            padded = np.zeros((max(1, math.ceil(count / rows)) * rows, before))
            padded[:count] = points.reshape(count, before)
            chunks = [program(padded[start : start + rows], inputs) for start in range(0, len(padded), rows)]
            return np.concatenate(chunks)[:count].reshape(*points.shape[:-1], after)

        return convert


def _effects(model: Model) -> list[Parameter]:
    return [parameter for parameter in model.parameters if parameter.random_effect]


def _packed(potential: "Potential") -> Callable[..., Any]:
    """The value, and then it and the gradient made finite, in one array since each costs a transfer."""

    def evaluate(x: Any, flags: Any, inputs: Inputs) -> Any:
        both = jnp.hstack(potential.value_and_grad(x, *flags, inputs))
        nowhere = np.r_[-np.inf, np.zeros(len(x))]
        return jnp.hstack([both[0], jnp.where(jnp.isfinite(both).all(), both, nowhere)])

    return evaluate


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _free_size(parameter: Parameter, shape: tuple[int, ...]) -> int:
    if parameter.mask is not None:
        return sum(max(sum(row) - 1, 0) for row in parameter.mask)
    if parameter.space == "simplex":
        return math.prod(shape[:-1]) * (shape[-1] - 1)
    if parameter.space in ("cholesky_corr", "covariance"):
        return math.prod(shape[:-2]) * math.comb(shape[-1] + (parameter.space == "covariance"), 2)
    return math.prod(shape)
