"""Adaptive integration of a model over bins or boxes, fast where the model is smooth.

A cell is split while the two highest Legendre coefficients of the integrand are not negligible.
A peak could hide between the nodes, so each call also looks at the values of the parameters, where
lines and breaks usually are, and surveys a much finer grid. No call depends on an earlier one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gammalike.numerics.arrays import BLOCK, Args, Array, Mask
from gammalike.numerics.cells import ORDER, Cells, Probes

Integrand: TypeAlias = Callable[[Array, Args], Array]
Places: TypeAlias = Callable[[Args], Sequence[float]]

SURVEY_POINTS = (6000, 32_000, 55_000, 40_000)
"""Points of the survey, by number of dimensions. In one, it finds a line of 2e-5 of the range."""

_NODES_PER_GAP = 4  # a cell is a little over 4 times as wide as the widest gap between its nodes
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
_STENCIL = np.arange(-2, 3) * 1e-3
"""Relative offsets over which the fourth difference of a power law is lost in rounding."""
_SHARP = 1e-7  # a relative fourth difference that only a kink or a line has
_MISSED = 1e-3  # the nodes missed a feature if they had its cell's integral this wrong
_SLIGHT_KINK = 1e-3
_INVISIBLE_KINK = 0.3
"""A kink is left alone if its error estimate is below these shares of a cell's counts and of their
root. Its true error is under a tenth of that. One that moves with the parameters is resolved
anyway, since the ripple that it leaves in the cost would spoil their errors."""
_MOST_NODES = 4_000_000
_MOST_LEVELS = 60
_FINEST = 1e-11  # relative width of a cell, below which the rounding of its nodes is felt
_NOISE = 1e-5  # the relative error that is accepted from cells that never become smooth


class IntegrationError(RuntimeError):
    """The model could not be integrated accurately.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.Response([0, 1]).fold(lambda x, norm: norm / x, 1.0)
    Traceback (most recent call last):
    gammalike.numerics.quadrature.IntegrationError: the model is too narrow or too rough ...
    """


class Sample(NamedTuple):
    """An integrand at some arguments: its integrals, and its values at nodes and witnesses."""

    args: Args
    integrals: Array
    at_nodes: Array
    witnesses: Array
    at_witnesses: Array


@dataclass
class Survey:
    """What the integrals of one fit share.

    Attributes
    ----------
    enabled, found : bool
        Whether they survey the fine grid, and whether that has found what the nodes missed.
    samples : dict
        The hard integrands at a generic point, by integrator.
    takes_samples : bool
        Whether this is the call at that point.
    """

    enabled: bool
    found: bool = False
    samples: dict[Any, Sample] = field(default_factory=dict)
    takes_samples: bool = False


_SURVEY: ContextVar[Survey | None] = ContextVar("survey", default=None)


current_survey = _SURVEY.get
"""Return the survey of the fit that is under way, or None outside of one."""


@contextmanager
def surveying(survey: Survey) -> Iterator[Survey]:
    """Integrate within a survey. A fit disables it once it has seen that the model needs none."""
    token = _SURVEY.set(survey)
    try:
        yield survey
    finally:
        _SURVEY.reset(token)


class Integrator:
    """Integrates ``f(x, args)`` over cells, and sums the cells that have the same tag.

    Parameters
    ----------
    cells : Cells
        A grid that resolves a smooth model, ordered by tag.
    size : int
        The number of tags.
    tolerance : float
        Allowed error estimate of a cell, relative to its integral plus 1 % of the mean cell's.
    landmarks : sequence of float
        Places on a single axis at which the survey always looks for a peak.
    smooth : bool
        Whether ``f`` is known to have no narrow features.
    places : callable
        From the arguments to where lines and breaks are likely; by default, at each of them.
    """

    def __init__(
        self,
        cells: Cells,
        size: int,
        tolerance: float,
        landmarks: Sequence[float] = (),
        *,
        smooth: bool = False,
        places: Places = tuple,
    ) -> None:
        self.cells = cells
        self.size = size
        self.tolerance = tolerance
        self._landmarks = list(landmarks)
        self._smooth = smooth
        self._places = places
        self._excess = np.r_[-tolerance, np.ones(2 * cells.dimensions)]
        self._low = cells.low.min(axis=1, keepdims=True)
        self._high = cells.high.max(axis=1, keepdims=True)
        self._extent = self._high - self._low
        self._least_scale = np.where(self._low > 0, 0, 1e-3 * self._extent)
        self._node_count = len(cells) * ORDER**cells.dimensions
        self._ranges = np.hstack([self._low, self._high]).tolist()
        probes_per_cell = SURVEY_POINTS[cells.dimensions - 1] / len(cells)
        self._probes_per_axis = math.ceil(probes_per_cell ** (1 / cells.dimensions))

    def __call__(self, f: Integrand, args: Args, stretch: float = 1.0) -> Array:
        """Return the integrals. A peak at parameter value p is sought at ``stretch * p``."""
        return self._adapt(f, args, *self._first_pass(f, args, stretch))[0]

    def with_centres(self, f: Integrand, args: Args, stretch: float) -> tuple[Array, Array]:
        """Return the integrals over one axis, and the middle of each cell that they took."""
        integrals, leaves = self._adapt(f, args, *self._first_pass(f, args, stretch))
        return integrals, np.sort(np.concatenate([(c.low[0] + c.high[0]) / 2 for c in leaves]))

    def grid(self, f: Integrand, args: Args, stretch: float = 1.0, *, fine: bool = False) -> Cells:
        """Return cells on which the rule resolves ``f``; if ``fine``, as small as the survey's."""
        if fine:
            cells = self._fine.cut(self._spots(args, stretch, self._landmarks))
            moments = cells.moments(f(cells.nodes[0], args))
        else:
            cells, moments = self._first_pass(f, args, stretch)
        leaves = self._adapt(f, args, cells, moments)[1]
        return leaves[0] if len(leaves) == 1 else Cells.join(leaves)

    def batch(self, f: Integrand, args: Args, stretch: Any = 1.0) -> Array:
        """Return the integrals for rows of parameters, without a survey."""
        rows = max(len(a) for a in args if np.ndim(a))
        block = max(4 * BLOCK // self.cells.nodes[0].size, 8)
        integrals = np.empty((rows, self.size))
        for first in range(0, rows, block):
            *own, own_stretch = _rows_of([*args, stretch], slice(first, first + block))
            integrals[first : first + block] = self._block(f, own, own_stretch)
        return integrals

    def _block(self, f: Integrand, args: Args, stretch: Any) -> Array:
        values = f(self.cells.nodes[0], args)
        moments = self._without_fixed_kinks(values, self.cells.moments(values))
        rows = len(moments) // len(self.cells)
        rough = self._rough(moments, rows)
        spots = self._spots_by_row(args, stretch, rows)
        rough[self._hiding(f, args, spots, values.reshape(rows, len(self.cells), -1))] = True
        integrals = np.where(rough, 0.0, moments[:, 0]).reshape(rows, -1)
        if len(self.cells) > self.size:
            tags = self.cells.tag + self.size * np.arange(rows)[:, None]
            integrals = np.bincount(tags.ravel(), integrals.ravel(), rows * self.size)
            integrals = integrals.reshape(rows, -1)

        def rowwise(cells: Cells) -> Array:
            return f(cells.nodes[0].reshape(len(cells), -1), _rows_of(args, cells.tag // self.size))

        if rough.any():
            row, index = np.divmod(np.flatnonzero(rough), len(self.cells))
            cells = self.cells[index]
            np.add(cells.tag, row * self.size, out=cells.tag)  # each row gets tags of its own
            refined, _ = self._refine(rowwise, cells, moments[rough], integrals.ravel(), spots)
            integrals = refined.reshape(rows, -1)
        return integrals

    def _spots_by_row(self, args: Args, stretch: Any, rows: int) -> Array:
        """Return where each row may have a line or a break on a single axis, or else NaN."""
        places = [] if self._smooth or self.cells.dimensions > 1 else self._places(args)
        spots = np.empty((rows, len(places)))
        for k, place in enumerate(places):
            spots[:, k : k + 1] = stretch * place
        low, high = self._ranges[0]
        is_inside = (spots > low) & (spots < high)
        return np.where(is_inside, spots, np.nan)[:, is_inside.any(axis=0)]

    def _hiding(self, f: Integrand, args: Args, spots: Array, at_nodes: Array) -> Any:
        """Return the cells, counted through all rows, whose nodes all but miss a line at a spot."""
        if not spots.size:
            return np.empty(0, int)
        spots = np.where(np.isnan(spots), self.cells.nodes[0][0], spots)
        cells = np.searchsorted(self.cells.low[0], spots, "right") - 1
        around = at_nodes[np.arange(len(spots))[:, None], cells]
        least, most = around.min(axis=-1), around.max(axis=-1)
        slack = most - least + self.tolerance * np.abs(most)
        is_outlier = np.abs(f(spots, args) - (least + most) / 2) > slack
        row, spot = np.nonzero(is_outlier & (spots <= self.cells.high[0][cells]))
        return row * len(self.cells) + cells[row, spot]

    def _first_pass(self, f: Integrand, args: Args, stretch: float) -> tuple[Cells, Array]:
        """Return cells whose nodes see every feature of ``f``, and their moments."""
        if self._smooth:
            return self.cells, self.cells.moments(f(self.cells.nodes[0], args))
        survey = _SURVEY.get() or Survey(enabled=True)
        spots = self._spots(args, stretch, self._landmarks if survey.enabled else [])
        values = f(self._points(spots, survey.enabled), args)
        stencils_start = len(values) - spots.shape[1] * len(_STENCIL)
        at_nodes = values[: self._node_count]
        moments = self.cells.moments(at_nodes)

        sharp = _sharp(spots, values[stencils_start:])
        suspect = self.cells.holding(sharp) if sharp.size else np.zeros(len(self.cells), bool)
        if survey.enabled:
            unseen = self._probes.unseen(at_nodes, values[self._node_count : stencils_start])
            hiding, missed = self._judge(np.abs(unseen), moments)
            if sharp.size or np.count_nonzero(missed):
                explained = suspect & self.cells.holding(self._spots(args, stretch, []))
                spikes = _sharp(spots, values[stencils_start:], _MISSED)
                is_found = np.any(missed & ~explained) or np.isin(spikes, self._landmarks).any()
                survey.found |= bool(is_found)
            suspect |= hiding
        moments = self._without_fixed_kinks(at_nodes, moments)
        if not np.count_nonzero(suspect):
            return self.cells, moments
        return self._magnified(f, args, moments, suspect, sharp)

    def _judge(self, unseen: Array, moments: Array) -> tuple[Mask, Mask]:
        """Return which cells hide something from their nodes, and which hide much."""
        sizes = np.abs(moments[:, 0])
        sizes += np.add.reduce(sizes) / 100 / len(sizes)
        hiding = unseen > self.tolerance * sizes
        if not np.count_nonzero(hiding):
            return hiding, hiding
        missed = unseen > _MISSED * sizes
        if self._landmarks:  # a fit of events would exploit the faintest peak on one of them
            return hiding, missed
        # A kink leaves less unseen than the nodes' own error estimate, and refinement mends that.
        return hiding & (missed | (unseen > np.abs(moments[:, 1:]).sum(axis=1))), missed

    def _points(self, spots: Array, is_surveyed: bool) -> Array:
        """Return the nodes, then the survey's probes, then a stencil about each spot."""
        usual = self._nodes_and_probes if is_surveyed else self.cells.nodes[0]
        return np.concatenate([usual, self._stencils(spots)], axis=-1) if spots.size else usual

    def _without_fixed_kinks(self, at_nodes: Array, moments: Array) -> Array:
        """Clear the error estimate of cells whose only flaw is a slight kink that never moves."""
        survey = _SURVEY.get()
        sample = survey.samples.get(self) if survey else None
        if sample is None:
            return moments
        ratios = self.cells.coefficients(at_nodes.reshape(-1, self._node_count) / sample.at_nodes)
        is_fixed = np.abs(ratios).dot(self._excess) <= 0
        counts, *errors = np.abs(moments).T
        allowed = np.minimum(_SLIGHT_KINK * counts, _INVISIBLE_KINK * np.sqrt(counts))
        moments[is_fixed & (sum(errors) <= allowed), 1:] = 0
        return moments

    def _magnified(
        self, f: Integrand, args: Args, moments: Array, suspect: Mask, sharp: Array
    ) -> tuple[Cells, Array]:
        """Replace the suspect cells by fine ones, with a node on each sharp spot."""
        pieces = self._fine[np.repeat(suspect, len(self._fine) // len(self.cells))].cut(sharp)
        if not len(pieces):  # the spots lie in gaps between the cells
            return self.cells, moments
        found = pieces.moments(f(pieces.nodes[0], args))
        cells = Cells.join([self.cells[~suspect], pieces])
        return cells, np.concatenate([moments[~suspect], found])

    def _spots(self, args: Args, stretch: float, landmarks: list[float]) -> Array:
        """Return the points, shaped (dimensions, n), whose coordinates are parameter values."""
        values = [stretch * a for a in self._places(args)] + landmarks
        axes = [[v for v in values if low < v < high] for low, high in self._ranges]
        return np.array(list(product(*axes)), float).reshape(-1, len(axes)).T

    def _stencils(self, spots: Array) -> Array:
        """Return five points about each spot, in the form that a model takes."""
        scale = np.minimum(np.abs(spots) + self._least_scale, self._extent)
        points = (spots[..., None] + scale[..., None] * _STENCIL).reshape(len(spots), -1)
        points = np.minimum(np.maximum(points, self._low), self._high)
        return np.asarray(points[0] if len(points) == 1 else points)

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.cells, self._probes_per_axis)

    @cached_property
    def _nodes_and_probes(self) -> Array:
        return np.concatenate([self.cells.nodes[0], self._probes.x], axis=-1)

    @cached_property
    def _fine(self) -> Cells:
        """Cells whose nodes are as dense as the probes, in the order of their parents."""
        cells = self.cells
        for axis in range(cells.dimensions):
            cells = cells.split(math.ceil(self._probes_per_axis / _NODES_PER_GAP), axis)
        return cells

    def _adapt(
        self, f: Integrand, args: Args, cells: Cells, moments: Array
    ) -> tuple[Array, list[Cells]]:
        """Return the integrals, and the cells that resolve them."""
        if not np.maximum.reduce(np.abs(moments).dot(self._excess)) > 0:
            return self._sum(cells, moments[:, 0]), [cells]
        rough = self._rough(moments)
        known = self._sum(cells, np.where(rough, 0.0, moments[:, 0]))
        if not rough.any():
            return known, [cells]
        integrals, leaves = self._refine(
            lambda c: f(c.nodes[0], args), cells[rough], moments[rough], known
        )
        return integrals, [cells[~rough], *leaves]

    def _sum(self, cells: Cells, values: Array) -> Array:
        if cells is self.cells and len(values) == self.size:
            return values
        return np.asarray(np.bincount(cells.tag, values, self.size), float)

    def _rough(self, moments: Array, rows: int = 1) -> Any:
        """Return which cells are not resolved yet."""
        sizes = np.abs(moments)
        slack = self._slack(sizes[:, 0].reshape(rows, -1).sum(axis=1, keepdims=True))
        return ((sizes @ self._excess).reshape(rows, -1) > slack).ravel()

    def _slack(self, total: Array) -> Array:
        return total * (self.tolerance / 100 / len(self.cells)) + 1e-300

    def _refine(
        self,
        evaluate: Callable[[Cells], Array],
        cells: Cells,
        moments: Array,
        known: Array,
        spots: Array | None = None,
    ) -> tuple[Array, list[Cells]]:
        """Split rough cells until they are resolved, and add them to the ``known`` integrals.

        The first cuts fall on each row's ``spots``, which resolves a break at once.
        """
        dimensions = cells.dimensions
        parts = 6 if dimensions == 1 else 3
        budget = _MOST_NODES + 2000 * (len(known) - self.size)  # more for each row of a batch
        leaves: list[Cells] = []
        for _ in range(_MOST_LEVELS):
            budget -= len(cells) * parts * ORDER**dimensions
            if budget < 0 or np.all(cells.high - cells.low < _FINEST * np.abs(cells.low)):
                break
            errors = np.abs(moments[:, 1:]).reshape(len(cells), dimensions, 2).sum(axis=2)
            before = np.repeat(_relative_error(moments), parts)
            cells = cells.split(parts, errors.argmax(axis=1))
            if spots is not None and spots.size and not leaves:
                cells = cells.snapped(parts, spots[cells.tag[::parts] // self.size])
            moments = cells.moments(evaluate(cells))
            estimate = known + np.bincount(cells.tag, moments[:, 0], len(known))
            slack = self._slack(np.abs(estimate).reshape(-1, self.size).sum(axis=1))
            rough = np.abs(moments) @ self._excess > slack[cells.tag // self.size]
            # A slight error that smaller cells do not lessen is the model's own rounding.
            error = _relative_error(moments)
            rough &= (error > _NOISE) | (error < before / 2)
            if not rough.any():
                return estimate, [*leaves, cells]
            known = known + np.bincount(cells.tag[~rough], moments[~rough, 0], len(known))
            leaves.append(cells[~rough])
            cells = cells[rough]
            moments = moments[rough]
        estimate = known + np.bincount(cells.tag, moments[:, 0], len(known))
        # The errors of many rough cells, from a noisy model or along a curved edge, mostly cancel.
        if np.linalg.norm(moments[:, 1:]) > _NOISE * np.abs(estimate).sum():
            place = ", ".join(f"{x:.6g}" for x in cells.low[:, np.abs(moments[:, 1]).argmax()])
            raise IntegrationError(
                f"the model is too narrow or too rough to integrate near x = {place}; smooth it, "
                "bound its width with limits=, or supply its integral"
            )
        return estimate, [*leaves, cells]


def _rows_of(args: Args, rows: Any) -> list[Any]:
    return [a[rows] if np.ndim(a) else a for a in args]


def _relative_error(moments: Array) -> Array:
    sizes = np.abs(moments)
    return np.asarray(sizes[:, 1:].sum(axis=1) / (sizes[:, 0] + 1e-300))


def _sharp(spots: Array, at_stencils: Array, least: float = _SHARP) -> Array:
    """Return the spots at which the integrand has a kink or a line."""
    if not spots.size:
        return spots
    around = at_stencils.reshape(-1, len(_STENCIL))
    return spots[:, np.abs(around.dot(_FOURTH_DIFFERENCE)) > least * np.abs(around[:, 2])]


def bin_integrator(
    low: Array, high: Array, weight: Array, *, smooth: bool, places: Places = tuple
) -> Integrator:
    """Return an integrator over one-dimensional bins, whose integrals it scales by ``weight``."""
    widest, fewest = 0.25, 16  # e-folds per cell, and cells in all: enough for any usual spectrum
    bins = Cells(low[None], high[None], np.arange(len(low)), weight)
    e_folds = np.log(np.where(low > 0, high, 1) / np.where(low > 0, low, 1))
    parts = np.ceil(np.maximum(e_folds / widest, fewest / len(low)))
    cells = bins.split(parts) if parts.max() > 1 else bins
    return Integrator(cells, len(low), tolerance=1e-5, smooth=smooth, places=places)
