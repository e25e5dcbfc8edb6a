"""The expected signal counts in the bins that a count cost uses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import FLOAT, Function, Model, Units, broadcast, flat
from gammalike.instrument.bins import Bins
from gammalike.instrument.nuisances import (
    ONE,
    Flux,
    Nuisance,
    Signature,
    energy_scale_factor,
    stack_gradient,
)
from gammalike.instrument.response import Response
from gammalike.instrument.shapes import Integrals
from gammalike.numerics.arrays import Args, Array
from gammalike.numerics.matrices import (
    Matrix,
    beside,
    compact,
    is_sparse,
    product_with,
    scaled_rows,
    summed_columns,
)
from gammalike.stats.kernels import TINY


class _Axes:
    """Coordinates that are no single array: the axes of a grid, or none at all."""

    def __init__(self, axes: tuple[Array, ...] | None) -> None:
        self.axes = axes

    def copy(self) -> tuple[Array, ...] | None:
        return self.axes and tuple(axis.copy() for axis in self.axes)


class Sampled:
    """Counts that the model returns directly."""

    key = None
    """Such counts share no work with others; see `Folded.key`."""

    def __init__(self, model: Model, size: int, x: Any, bins: Bins) -> None:
        self._model = model
        self._function = model.unpacked if model.takes_array(size) else model.function
        self._size = size
        self._x = x if isinstance(x, np.ndarray) else _Axes(x)
        self._bins = bins
        self._shape = bins.shape
        self._is_flat = len(bins.shape) <= 1
        self.counts = self.per_bin if bins.is_whole else self._per_group
        """The counts in each group."""

    def per_bin(self, args: Args) -> Array:
        """Return the counts in every bin."""
        args = args[: self._size]
        if not self._is_flat:
            args = [a.reshape(-1, *[1] * len(self._shape)) if np.ndim(a) else a for a in args]
        values = self._function(self._x.copy(), *args)  # the model may edit its input
        if type(values) is ndarray and values.shape == self._shape and values.dtype is FLOAT:
            return values
        return broadcast(self._model.floats(values), "the model's result", args, self._shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the data."""
        return self._shape

    @property
    def form(self) -> Hashable:
        """Equal for those that differ in the values of their coordinates alone."""
        axes = [self._x] if isinstance(self._x, np.ndarray) else self._x.axes or ()
        return self._model.key, isinstance(self._x, np.ndarray), *(axis.shape for axis in axes)

    def of_rows(self, x: Any, args: Args, rows: int) -> Array:
        """Return a row of counts for each row of the parameters and of other coordinates."""
        shape = rows, *[1] * len(self._shape)
        args = [a.reshape(shape) if np.ndim(a) else a for a in args[: self._size]]
        values = self._function((x if isinstance(x, np.ndarray) else _Axes(x)).copy(), *args)
        return np.broadcast_to(self._model.floats(values), (rows, *self._shape)).reshape(rows, -1)

    def _per_group(self, args: Args) -> Array:
        values = self.per_bin(args)
        is_column = not self._shape and values.ndim == 2  # a batch of one bin has its shape already
        return values if is_column else self._bins.reduce(values)

    def curve(self, args: Args) -> Array:
        """Return the model in the kept bins."""
        return self._bins.select(self.per_bin(args))

    def gradient(self, grad: Function, args: Args) -> Array:
        """Return the derivatives of the counts, with one row per model parameter."""
        rows = grad(self._x.copy(), *self._model.packed(args[: self._size]))
        return self._bins.reduce(stack_gradient(rows, self._size, self._shape))


@dataclass(frozen=True, eq=False)
class Folded:
    """Counts from a flux integrated over true bins.

    ``matrix`` is the exposure of each true bin for each group. Without migration it is None, and
    ``exposure`` and ``bins`` do its work.
    """

    flux: Flux
    edges: Array
    matrix: Matrix | None
    exposure: Array
    bins: Bins

    @cached_property
    def _plan(self) -> tuple[Integrals, Callable[[Array], Array]]:
        """The integrals over the true bins that matter, and what takes those to the groups."""
        if self.matrix is None:
            used = self.bins.kept()
            weight = self.exposure
            migrate: Callable[[Array], Array] = self.bins.merge
        else:
            weight = abs(self.matrix).sum(axis=1)  # negative elements must not cancel
            used = np.flatnonzero(weight) if weight.any() else np.arange(1)
            matrix = self.matrix if len(used) == len(weight) else self.matrix[used]
            migrate = product_with(scaled_rows(matrix, 1 / np.maximum(weight[used], TINY)))
        return Integrals(self.flux, self.edges[used], self.edges[used + 1], weight[used]), migrate

    def counts(self, args: Args) -> Array:
        """Return the counts in each group."""
        integrals, migrate = self._plan
        return migrate(integrals(args))

    def curve(self, args: Args) -> Array:
        """Return the model at the nodes of the integration."""
        return self.flux.model(self._plan[0].nodes, args[: self.flux.size])

    def gradient(self, grad: Function, args: Args) -> Array:
        """Return the derivatives of the counts, with one row per model parameter."""
        cells = self._plan[0].grid(args)
        rows = self.flux.gradient(grad, cells.nodes[0], args)
        integrals = [np.bincount(cells.tag, cells.moments(row)[:, 0]) for row in rows]
        return self._plan[1](np.array(integrals, float))

    @property
    def key(self) -> Hashable:
        """Equal for those that fold one flux over the same true bins, and can be `joined`."""
        if self.matrix is None:
            return None
        return self.flux.model.key, self.flux.scale, self.edges.tobytes()

    @property
    def form(self) -> Hashable:
        """Equal for those that differ in the values of their exposure and migration alone."""
        return self.flux.model.key, self.flux.scale, self.edges.tobytes(), self.matrix is None

    def joined(self, others: Sequence[Any]) -> Folded:
        """Return the counts of this and others in one, so that the flux is integrated once."""
        matrices = [self.matrix, *(other.matrix for other in others)]
        return replace(self, matrix=beside(matrices))


class Source:
    """The signal side of a count cost: its model, with what the instrument does to it."""

    def __init__(self, model: Function | None, name: Sequence[str] | None) -> None:
        self.model = Model(flat if model is None else model)
        limits = self.model.parameters(name)
        self.signature = Signature(
            dict.fromkeys(limits, (0.0, np.inf)) if model is None else limits
        )
        self.size = len(limits)
        self.efficiency = ONE
        self.energy_scale = ONE

    def add_nuisances(self, efficiency: Nuisance, energy_scale: Nuisance) -> None:
        """Register the nuisances that act on the signal."""
        self.efficiency = self.signature.add("efficiency", efficiency)
        self.energy_scale = energy_scale_factor(self.signature, energy_scale)

    @property
    def flux(self) -> Flux:
        """The model as the instrument sees it."""
        return Flux(self.model, self.size, self.energy_scale)

    def read_x(self, x: Any, shape: tuple[int, ...]) -> Any:
        """Return what says where the bins are, checked: a response, coordinates or None."""
        if (x is None) != (self.model.function is flat):
            raise TypeError(
                "x and model go together: pass an array for a model that returns counts, "
                "or Response(edges) for one that returns a density"
            )
        if isinstance(x, Response):
            if shape != (len(x.edges) - 1,):
                raise ValueError(
                    f"x has {len(x.edges) - 1} bins, but the counts have shape {shape}"
                )
            return x
        if self.energy_scale is not ONE:
            raise ValueError("energy_scale acts on a differential flux, so x must be a Response")
        if x is None:
            return None
        return tuple(map(_coordinates, x)) if _is_ragged(x) else _coordinates(x)

    def signal(self, x: Any, bins: Bins, units: Units | None = None) -> Sampled | Folded:
        """Return what gives the counts in these bins, before the efficiency."""
        units = units or Units()
        if not isinstance(x, Response):
            model = self.model.in_units(replace(units, result=""), x)
            return Sampled(model, self.size, x, bins)
        flux = Flux(x.as_flux(self.model, units.energy), self.size, self.energy_scale)
        return folding(flux, x, bins)


def folding(flux: Flux, response: Response, bins: Bins) -> Folded:
    """Return what gives a flux's counts in some bins of a response."""
    migration: Matrix = response.migration
    exposure = response.exposure
    if is_sparse(migration) and not bins.is_whole:
        migration = summed_columns(migration, bins.kept(), bins.labels()).tocsr()
    elif migration is not None:
        migration = bins.reduce(migration)
    matrix = None if migration is None else compact(scaled_rows(migration, exposure))
    return Folded(flux, response.true_edges, matrix, exposure, bins)


def _is_ragged(x: Any) -> bool:
    """Whether x holds the axes of a grid, which need not be equally long."""
    most_axes = 8
    return isinstance(x, tuple | list) and len({np.shape(a) for a in x[:most_axes]}) > 1


def _coordinates(x: Any) -> Array:
    values, keep = checks.masked(x, "x", None, checks.STANDARD)
    return frozen(values if keep is None else np.where(keep, values, np.nan))
