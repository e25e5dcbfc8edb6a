"""The box in which events were recorded: integrals over it, and random events in it."""

from __future__ import annotations

from typing import Any

import numpy as np

from gammalike.inputs import checks
from gammalike.numerics.arrays import Args, Array, Mask
from gammalike.numerics.cells import Cells
from gammalike.numerics.quadrature import SURVEY_POINTS, Integrand, Integrator

_CELLS_PER_AXIS = (64, 8, 3, 2)
_COARSE_CELLS_PER_AXIS = (4, 2, 1, 1)
_TAIL_DECADES = np.array([0, 1, 2, 4, 8, 14, 21, 28, 29, 30])
_FINE_TAIL_DECADES = np.r_[0:8:0.125, 8:31]  # affordable in one dimension
_LANDMARKS = 32  # events at which the integration looks for a peak
_NEGLIGIBLE = 1e-30  # share of all events

CEILING = 1.2
"""Between its nodes, a resolved density stays below this multiple of their largest value."""


def read_events(events: Any, name: str, dimensions: int) -> tuple[Array, Mask | None]:
    """Return events shaped (n,) or (dimensions, n), and which of them are not masked."""
    values, keep = checks.masked(events, name, checks.FINITE, checks.STANDARD)
    if dimensions > 1 and values.size == 0:
        return np.empty((dimensions, 0)), None
    if values.shape[:-1] != ((dimensions,) if dimensions > 1 else ()) or not values.ndim:
        wanted = "(n,)" if dimensions == 1 else f"({dimensions}, n)"
        raise ValueError(f"{name} must have shape {wanted} for this domain, not {values.shape}")
    return values, keep if keep is None or dimensions == 1 else np.asarray(keep.all(axis=0))


def read_bounds(bounds: Any) -> Array:
    """Return the sides of a box, shaped (dimensions, 2)."""
    sides = np.array(checks.array(bounds, "domain", checks.NUMBER, checks.STANDARD), ndmin=2)
    if sides.ndim != 2 or sides.shape[1] != 2 or not np.all(np.diff(sides) > 0):
        raise ValueError(f"domain must be (low, high), or one such pair per axis, not {bounds}")
    return sides


def read_gti(gti: Any, low: float = -np.inf, high: float = np.inf) -> Array:
    """Return sorted intervals that do not overlap, as far as they lie between two ends."""
    ends = np.atleast_2d(checks.array(gti, "gti", unit=checks.STANDARD))
    checks.intervals(ends, "gti")
    ends = ends[np.argsort(ends[:, 0])]
    if np.any(ends[1:, 0] < ends[:-1, 1]):
        raise ValueError("gti has intervals that overlap")
    ends = ends.clip(low, high)
    if not np.ptp(ends, axis=1).any():
        raise ValueError(f"gti has no interval inside the domain ({low:g}, {high:g})")
    return np.asarray(ends[ends[:, 1] > ends[:, 0]])


def are_in(gti: Array, x: Array) -> Mask:
    """Return which values lie in one of some sorted intervals."""
    latest = np.searchsorted(gti[:, 0], x, "right") - 1
    return np.asarray((latest >= 0) & (x <= gti[latest, 1]))


def check_inside(events: Array, name: str, bounds: Array, keep: Mask | None) -> None:
    """Raise if an event that is not masked lies outside a box."""
    for row, (low, high) in zip(np.atleast_2d(events), bounds, strict=True):
        inside = (row >= low) & (row <= high)
        rule = f"inside the domain ({low:g}, {high:g})"
        checks.require(inside if keep is None else inside | ~keep, name, rule, row)


def is_notable(counts: Array) -> Mask:
    """Return the expected counts that matter. A model might underflow at the others' places."""
    return np.asarray(counts > _NEGLIGIBLE * np.nansum(np.abs(counts)))


class Domain:
    """A box whose sides may reach to infinity, with an integration grid laid where the events are.

    ``breaks`` are known steps of the integrand. Outside of any ``gti``, the first axis is left out.
    """

    def __init__(
        self, bounds: Array, events: Array, breaks: Any = (), gti: Array | None = None
    ) -> None:
        self._gti = gti
        self.bounds = bounds
        self.dimensions = len(bounds)
        self._breaks = breaks
        rows = np.atleast_2d(events)
        self._outermost = (
            np.column_stack([rows.min(axis=1), rows.max(axis=1)]) if rows.size else rows
        )
        self._integrator = None
        if self.dimensions <= len(SURVEY_POINTS):
            self._integrator = self._lay_grid(rows)

    def coarse_cells(self) -> Cells:
        """Return a few cells that fill the box, to be refined for a purpose."""
        return self._cells(
            _COARSE_CELLS_PER_AXIS[self.integrator.cells.dimensions - 1], _TAIL_DECADES
        )

    def _cells(self, per_axis: int, decades: Array) -> Cells:
        sides = zip(self._outermost, self.bounds, strict=True)
        axes = [self._axis(row, low, high, per_axis + 1, decades) for row, (low, high) in sides]
        if self._gti is not None:
            cuts = np.unique(np.r_[axes[0][0], self._gti.ravel()])
            is_good = are_in(self._gti, (cuts[:-1] + cuts[1:]) / 2)
            axes[0] = cuts[:-1][is_good], cuts[1:][is_good], np.zeros(is_good.sum(), int)
        low, high, shell = (
            np.reshape(np.meshgrid(*part, indexing="ij"), (len(axes), -1))
            for part in zip(*axes, strict=True)
        )
        return Cells(low, high, shell.max(axis=0), np.ones(low.shape[1]))

    def _lay_grid(self, rows: Array) -> Integrator:
        decades = _TAIL_DECADES if self.dimensions > 1 else _FINE_TAIL_DECADES
        cells = self._cells(_CELLS_PER_AXIS[self.dimensions - 1], decades)
        if self.dimensions > 1:
            return Integrator(cells, 3, tolerance=1e-4)
        # The cost multiplies the integral's relative error by the number of events.
        tolerance = min(1e-6, 1e-3 / max(rows.size, 1))
        landmarks = rows[0, :: max(rows.size // _LANDMARKS, 1)].tolist()
        return Integrator(cells, 3, tolerance, landmarks)

    def _axis(
        self, events: Array, low: float, high: float, count: int, decades: Array
    ) -> tuple[Array, Array, Any]:
        """Return the cells along one axis, with 1 and 2 marking a tail's last two decades."""
        finite = np.r_[low, high, events.min(initial=high), events.max(initial=low)]
        finite = finite[np.isfinite(finite)] if np.isfinite(finite).any() else np.zeros(1)
        start, stop = finite.min(), finite.max()
        span = (stop - start) or abs(stop) or 1.0
        start = max(low, start - span)
        stop = min(high, stop + span)
        edges = [np.linspace(start, stop, count), np.clip(self._breaks, start, stop)]
        if 0 < 10 * start < stop:
            edges.append(np.geomspace(start, stop, count)[1:-1])
        tail = span * 10.0**decades
        if low == -np.inf:
            edges.append(start - tail)
        if high == np.inf:
            edges.append(stop + tail)
        cuts = np.unique(np.concatenate(edges))
        shell = np.zeros(len(cuts) - 1, int)
        if low == -np.inf:
            shell[:2] = 2, 1
        if high == np.inf:
            shell[-2:] = 1, 2
        return cuts[:-1], cuts[1:], shell

    @property
    def integrator(self) -> Integrator:
        """The integrator over the box."""
        if self._integrator is None:
            raise ValueError(f"a model is integrated in at most {len(SURVEY_POINTS)} dimensions")
        return self._integrator

    def integral(self, f: Integrand, args: Args, stretch: Any = 1.0) -> Any:
        """Integrate ``f`` over the box; for rows of parameters, the result is a column."""
        if np.ndarray in map(type, args):
            core, before, last = self.integrator.batch(f, args, stretch).T[..., None]
            return core + (_tail(before, last) if last.any() else before)
        core, before, last = self.integrator(f, args, stretch).tolist()
        return core + (float(_tail(before, last)) if last else before)

    def asimov(self, f: Integrand, args: Args, stretch: float = 1.0) -> tuple[Array, Array]:
        """Return weighted events whose density is exactly ``f``."""
        cells = self.integrator.grid(f, args, stretch, fine=True)
        weights = f(cells.nodes[0], args) * cells.node_weights().ravel()
        kept = is_notable(weights)
        return cells.nodes[0][..., kept], weights[kept]

    def sample(
        self, f: Integrand, args: Args, size: int, rng: np.random.Generator, stretch: float = 1.0
    ) -> Array:
        """Draw events from the density ``f``, by rejection within the cells that resolve it."""
        cells = self.integrator.grid(f, args, stretch)
        x, jacobian = cells.nodes
        ceiling = CEILING * (f(x, args).reshape(jacobian.shape) * jacobian).max(axis=1).clip(0)
        events = x[..., :0]
        while events.shape[-1] < size:
            missing = size - events.shape[-1]
            chosen = rng.choice(len(cells), min(2 * missing + 16, 2**20), p=ceiling / ceiling.sum())
            x, jacobian = cells[chosen].place(rng.random((self.dimensions, len(chosen), 1)))
            accepted = rng.random(len(chosen)) * ceiling[chosen] < f(x, args) * jacobian[:, 0]
            events = np.concatenate([events, x[..., accepted][..., :missing]], axis=-1)
        return events


def _tail(before: Any, last: Any) -> Array:
    """Beyond 30 decades any tail is a power law, whose decades form a geometric series."""
    series = np.where(np.abs(last) < np.abs(before), before / (1 - np.divide(last, before)), np.inf)
    return np.where(last == 0, before, series)
