"""The sample sites of a generated module: one for each parameter, on its natural scale."""

from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import oo

from hmmc.backends.numpyro.printer import Block, Frame, Line
from hmmc.compiler import formula
from hmmc.compiler.ir import Axis, Density, Model, Parameter, Prior
from hmmc.compiler.reader import POINT
from hmmc.compiler.symbols import MOVE, STATE, Arg, Expr, Index, refs_in

_MATRIX_SUPPORTS = {"cholesky_corr": "corr_cholesky", "covariance": "positive_definite"}
_NAMED_RANGES = {(-oo, oo): "real", (0, oo): "positive", (0, 1): "unit_interval"}
_ORDERED_RANGES = {(-oo, oo): "ordered_vector", (0, oo): "positive_ordered_vector"}


def write_priors(block: Block) -> None:
    for parameter in block.model.parameters:
        distribution = _Site(block, parameter).distribution()
        block.assign(
            block.scope.arrays[parameter.ident], f'numpyro.sample("{parameter.ident}", {distribution})'
        )
    for derived in block.model.derived:
        value = block.code(derived.expression, Frame.over(derived.axes))
        block.assign("", f'numpyro.deterministic("{derived.ident}", {value})')


def has_hyperparameters(model: Model) -> bool:
    priors = (prior for parameter in model.parameters for prior in parameter.priors)
    return any(_is_random(model, density) for prior in priors for density in _factors(prior))


class _Site:
    def __init__(self, block: Block, parameter: Parameter) -> None:
        self.block, self.parameter = block, parameter
        self.name = block.scope.arrays[parameter.ident]
        self.sizes = [self._size(axis) for axis in parameter.axes + parameter.event]
        self.by_position = len(parameter.priors) > 1 or parameter.mask is not None
        self.axes = parameter.axes[self.by_position :]  # those that each prior runs over
        self.priors = list(self._priors_by_position()) if self.by_position else list(parameter.priors)

    def distribution(self) -> str:
        # NumPyro's LKJ refuses the correlation of a single column, which can only be 1.
        constant = self.parameter.space == "cholesky_corr" and self.sizes[-1] == "1"
        if not constant and (native := self._plain_native()):
            return native
        terms, support = None if constant else self._log_terms(), self._support()
        if terms is None:
            return f"dist.ImproperUniform({support}, (), {_shape(self.sizes)})"
        return f"Prior({terms}, {support}{f', {_shape(self.sizes)}' if self.sizes else ''})"

    def _size(self, axis: Axis) -> str:
        if axis.kind == "level" and axis.column is not None:
            return f"len({self.block.scope.levels[axis.column.source]})"
        every_state = axis.kind in ("state", "from", "to") and len(axis.labels) == self.block.model.K
        return "K" if every_state else str(len(axis.labels))

    def _priors_by_position(self) -> Iterator[Prior]:
        first, priors = self.parameter.axes[0], self.parameter.priors
        for position in range(len(first.labels)):
            prior = priors[position % len(priors)]
            held = tuple(_held(density, first, position) for density in _factors(prior))
            yield held if isinstance(prior, tuple) else held[0]

    def _plain_native(self) -> str | None:
        """One of NumPyro's own distributions, if its support is the parameter's."""
        parameter, (prior, *_) = self.parameter, self.priors
        if self.by_position or parameter.ordered or isinstance(prior, tuple) or self._standard_form():
            return None
        family = prior.family
        if not family.numpyro or parameter.space != family.support.space or parameter.space == "circle":
            return None
        if prior.is_cut and not _is_half(prior):
            return None
        code = self._native(prior, self._frame(prior))
        code = f"Half({code})" if prior.is_cut else code
        batch = self.sizes[: len(self.sizes) - family.support.rank]
        return f"{code}.expand([{', '.join(batch)}]).to_event()" if batch else code

    def _frame(self, density: Density) -> Frame:
        return Frame.over(self.axes, len(self.parameter.event) - density.family.support.rank)

    def _native(self, density: Density, frame: Frame) -> str:
        family = density.family
        assert family.numpyro is not None
        args = {
            slot.name: self.block.code(arg, frame)
            for slot, arg in zip(family.arguments, density.args, strict=True)
        }
        size = self.sizes[-1] if self.sizes else ""
        spelled = ", ".join(argument.format(size=size, **args) for argument in family.numpyro.arguments)
        return f"dist.{family.numpyro.name}({spelled})"

    def _log_terms(self) -> str | None:
        """A function from the parameter to the terms of its log density, or None if that is flat."""
        parts = [part for part in self._parts() if part[0].family.proper]
        if not parts:
            return None
        density, point, frame = parts[0]
        plain = density.family.numpyro and not (density.wound or self._needs_normaliser(density))
        if point == self.name and plain:
            return f"{self._native(density, frame)}.log_prob"
        before = len(self.block.lines)
        terms = [(self._term(*part), part[2].rank and len(parts) > 1) for part in parts]
        total = " + ".join(f"jnp.sum({term})" if summed else term for term, summed in terms)
        function = self.block.scope.fresh(f"{self.parameter.ident}_prior")
        body = tuple(self.block.lines[before:])
        self.block.lines[before:] = [Line(f"{function}({self.name})", total, body=body)]
        return function

    def _parts(self) -> Iterator[tuple[Density, str, Frame]]:
        """Each density, with the entries that it covers."""
        mask = self.parameter.mask
        for position, prior in enumerate(self.priors):
            row = f"{self.name}[{position}]" if self.by_position else self.name
            free = [j for j, allowed in enumerate(mask[position]) if allowed] if mask else None
            if free is not None and len(free) < 2:
                continue
            if isinstance(prior, tuple):
                for entry, density in zip(free or range(len(prior)), prior, strict=True):
                    yield density, f"{row}[{'..., ' * bool(self.axes)}{entry}]", Frame.over(self.axes)
            elif mask and not all(mask[position]):
                yield prior, f"{self.name}[{position}, {free}]", self._frame(prior)
            else:
                yield prior, row, self._frame(prior)

    def _term(self, density: Density, point: str, frame: Frame) -> str:
        family, renormalised = density.family, self._needs_normaliser(density)
        if family.numpyro and not density.wound:
            term = f"{self._native(density, frame)}.log_prob({point})"
        elif family.joint:
            args = ", ".join(self.block.code(arg, frame) for arg in density.args)
            term = f"{family.joint.log_density.__name__}(jnp, special, {point}, {args})"
        else:
            self.block.known[POINT] = point
            term = self.block.code(formula.log_density(replace(density, lower=-oo, upper=oo), POINT), frame)
        if not renormalised:
            return term
        normaliser = self.block.code(formula.log_normaliser(density), frame)
        return f"{term} - {self.block.assign(self.block.scope.numbered('log_mass'), normaliser)}"

    def _needs_normaliser(self, density: Density) -> bool:
        """The mass within a cut matters only if it changes with other parameters."""
        varies = _is_random(self.block.model, density)
        return varies and density.is_cut and density.family.formulas is not None and not _is_half(density)

    def _support(self) -> str:
        parameter = self.parameter
        if parameter.space in _MATRIX_SUPPORTS:
            return f"constraints.{_MATRIX_SUPPORTS[parameter.space]}"
        if parameter.space == "circle":
            return "Image(Angle())"
        if parameter.space == "simplex":
            return self._simplex()
        if standard := self._standard_form():
            self.block.comment(f"{self.name} is non-centred: it is sampled as location + scale * noise.")
            return f"Image(dist.transforms.AffineTransform({', '.join(map(self._entrywise, standard))}))"
        lowers, uppers = zip(*(_factors(prior)[0].range for prior in self.priors), strict=True)
        common = (lowers[0], uppers[0]) if len(set(lowers)) == len(set(uppers)) == 1 else None
        if parameter.ordered:
            axis = [axis.kind for axis in parameter.axes].index("state") - len(self.sizes)
            if axis == -1 and common in _ORDERED_RANGES:
                return f"constraints.{_ORDERED_RANGES[common]}"
            return f"Image(Increasing({self._entrywise(*lowers)}, {self._entrywise(*uppers)}, axis={axis}))"
        if common in _NAMED_RANGES:
            return f"constraints.{_NAMED_RANGES[common]}"
        return f"Image(Between({self._entrywise(*lowers)}, {self._entrywise(*uppers)}))"

    def _standard_form(self) -> tuple[Expr, Expr] | None:
        """The location and scale of a random effect that can be non-centred."""
        prior = self.priors[0]
        if not self.parameter.random_effect or self.parameter.ordered or self.parameter.space != "real":
            return None
        if self.by_position or isinstance(prior, tuple) or prior.is_cut or not prior.family.location_scale:
            return None
        return _with_role(prior, "location"), _with_role(prior, "spread")

    def _simplex(self) -> str:
        mask, size = self.parameter.mask, len(self.parameter.event[-1].labels)
        rows = mask or [(True,) * size] * len(self.priors)
        floors = [_floor(prior, row) for prior, row in zip(self.priors, rows, strict=True)]
        has_floor = any(entry != 0 for floor in floors for entry in floor)
        if mask is None and not has_floor:
            return "constraints.simplex"
        allowed = str([list(map(int, row)) for row in mask]) if mask else f"np.ones({_shape(self.sizes)})"
        floor = self._per_position(floors, Frame.over(self.axes), 1)
        return f"Image(Simplex({allowed}{f', floor={floor}' if has_floor else ''}))"

    def _entrywise(self, *values: Expr) -> str:
        return self._per_position(list(values), Frame.over(self.axes, len(self.parameter.event)), 0)

    def _per_position(self, values: list[Arg], frame: Frame, event: int) -> str:
        """One value for each prior, as an array that broadcasts against the parameter."""
        if len(set(values)) == 1:
            return self.block.code(values[0], frame)
        if any(index in frame.slots for ref in refs_in(tuple(values)) for index in ref.index):
            rows = (
                f"jnp.broadcast_to({self.block.code(v, frame)}, {_shape(self.sizes[1:])})" for v in values
            )
            return f"jnp.stack([{', '.join(rows)}])"
        between = len(self.sizes) - 1 - event
        return self.block.code(tuple(values), frame) + (f"[:{', None' * between}]" if between else "")


def _factors(prior: Prior) -> tuple[Density, ...]:
    return prior if isinstance(prior, tuple) else (prior,)


def _is_random(model: Model, density: Density) -> bool:
    return any(isinstance(model.array(ref.ident), Parameter) for ref in refs_in(density.parts))


def _held(density: Density, axis: Axis, position: int) -> Density:
    running: Index = MOVE if axis.kind == "move" else STATE
    return density.at(running if axis.column is None else axis.column, position)


def _with_role(density: Density, role: str) -> Expr:
    position = density.family.position(role)
    return None if position is None else density.args[position]


def _is_half(density: Density) -> bool:
    """Whether a symmetric density is cut at its centre, zero."""
    if not density.family.location_scale or density.upper != oo:
        return False
    return bool(_with_role(density, "location").is_zero and density.lower.is_zero)


def _floor(prior: Prior, allowed: tuple[bool, ...]) -> tuple[Expr, ...]:
    """The least value of each entry in a row of a simplex."""
    floor = [sympy.S.Zero] * len(allowed)
    free, factors = [j for j, ok in enumerate(allowed) if ok], _factors(prior)
    for position, entry in enumerate(free if len(free) > 1 else ()):
        floor[entry] = sympy.Max(factors[position % len(factors)].range[0], 0)
    return tuple(floor)


def _shape(sizes: list[str]) -> str:
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"
