"""The position of a point source."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.astro.sky import sphere
from gammalike.astro.sky.psf import double_gaussian, gaussian, king
from gammalike.astro.sky.sphere import Frame
from gammalike.cost.base import Cost
from gammalike.cost.unbinned import Unbinned
from gammalike.fitting.fit import fit
from gammalike.fitting.objective import FitError
from gammalike.fitting.result import Fit
from gammalike.inference.contour import Contour, contour
from gammalike.inference.propagate import propagate
from gammalike.inference.wilks import Wilks, wilks
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Limits, Model
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import Rows, measured
from gammalike.results import Result, result
from gammalike.stats.significance import level, sigma_to_ts

_LEAST_FREE_TS = 40  # with a free width, empty fields often reach 25
_DETECTED_TS = 25  # the customary threshold of a catalogue
_LEAST_SHARE_INSIDE = 0.5  # of the PSF, below which n_signal is mostly an extrapolation

# The search for start values.
_CLUMP_SIZES = 4, 8, 16, 32, 64, 128, 256, 512, 1024
_MOST_TRIALS = 2000  # events, which bounds its time
_CONTAINMENT = 1.5  # the radius that holds 68 % of a Gaussian, in sigmas
_NARROWEST_START = 1e-3  # in radii of the circle, well inside the limit of a width
_MOST_SIGNAL_SHARE = 0.9  # so that the background does not start on its bound

_FIRST_OF_PSF = 4
"""The position of the PSF's first parameter, after the two counts and the two offsets."""

# Limits of a PSF's widths, in radii of the circle.
_NARROWEST = 1e-4  # a width of 0 would collapse on one event
_WIDEST = 2  # a wider PSF is as flat as the background


class PointSource(Unbinned):
    r"""Likelihood of event directions: a point source on a uniform background, in a circle.

    It is an extended `Unbinned` cost with the density per square degree

    .. math:: \rho = n_\mathrm{signal}\, P(r) + n_\mathrm{background} / \Omega

    where :math:`r` is the great-circle distance from the source, and :math:`P` is the PSF,
    normalised over the sphere. The source is at the offsets ``east`` and ``north`` from the
    circle's centre, in degrees, which stay regular at RA 0 and at the poles.

    Parameters
    ----------
    ra, dec : array-like
        Event directions in degrees, or in any other longitude and latitude.
    centre, radius
        The circle as ``(ra, dec)`` or a SkyCoord, and an angle. Events outside it are not used.
    psf : callable
        One of `gammalike.psf`, or your own ``psf(r, a, b, ...)`` with ``r`` in degrees.
    mask : array-like of bool, optional
        True keeps an event. It must not depend on the direction. The attribute ``mask`` has one
        entry for each event in the circle.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.PointSource([359.9, 0.1, 7], [0, 0.1, 0], centre=(0, 0), radius=1)
    <PointSource: 2 events, extended; parameters n_signal, n_background, east, north, sigma>
    """

    _public = "density psf radius"
    _data = Unbinned._data
    frame: Frame
    radius: float
    psf: Function

    def __init__(
        self,
        ra: ArrayLike,
        dec: ArrayLike,
        centre: Any,
        radius: float,
        psf: Function = gaussian,
        *,
        mask: ArrayLike | None = None,
    ) -> None:
        self._store(
            frame=Frame(*sky_position(centre, "centre")),
            radius=checks.scalar(radius, "radius", checks.POSITIVE, "deg"),
            psf=psf,
        )
        checks.require(self.radius < 90, "radius", "below 90 degrees", self.radius)
        ra, dec, keep = _directions(ra, dec, mask)
        distance, angle = sphere.polar(*self.frame.offsets(ra, dec))
        is_inside = distance <= self.radius
        # In enclosed area and turns, a density per square degree needs no Jacobian.
        events = np.array([sphere.cap_area(distance), angle / 360 % 1])[:, is_inside]
        scene = _Scene(Model(psf, label="psf"), self.radius)
        limits = _limits(psf, self.radius)
        domain = [(0, sphere.cap_area(self.radius)), (0, 1)]
        super().__init__(
            events,
            scene.density,
            domain,
            integral=scene.counts,
            mask=None if keep is None else keep[is_inside],
            name=list(limits),
        )
        Cost.__init__(self, limits)

    @property
    def offsets(self) -> Array:
        """The events that are used, as (east, north) from the centre, in degrees."""
        area, turns = self._used
        radius = sphere.cap_radius(area)
        angle = 2 * np.pi * turns
        return np.array([radius * np.sin(angle), radius * np.cos(angle)])


def _limits(psf: Function, radius: float) -> Limits:
    """Return the parameters of the source and then of the PSF, with their limits."""
    counts = 0.0, np.inf
    side = -radius, radius
    source: Limits = {"n_signal": counts, "n_background": counts, "east": side, "north": side}
    shape = Model(psf, label="psf").parameters()
    if clash := set(source) & set(shape):
        raise ValueError(f"psf must not have a parameter called {clash.pop()!r}")
    if psf in (gaussian, double_gaussian, king):
        widths = _NARROWEST * radius, _WIDEST * radius
        shape |= {name: widths for name in shape if "sigma" in name}
    return source | shape


def _directions(ra: Any, dec: Any, mask: Any) -> tuple[Array, Array, Mask | None]:
    """Return the directions that did not come as masked input, and which of them to use."""
    ra, keep = checks.masked(ra, "ra", unit="deg")
    dec, keep_dec = checks.masked(dec, "dec", unit="deg")
    if ra.shape != dec.shape or ra.ndim != 1:
        raise ValueError(f"ra has shape {ra.shape} and dec {dec.shape}; both must be (n,)")
    checks.require(np.abs(dec) <= 90, "dec", "between -90 and 90 degrees", dec)
    valid = checks.keep_all(keep, keep_dec)
    given = slice(None) if valid is None else valid
    chosen = None if mask is None else checks.flags(mask, "mask", ra.shape)[given]
    return ra[given], dec[given], chosen


def sky_position(given: Any, name: str) -> list[float]:
    """Return a checked (ra, dec) in degrees, from a pair or an equatorial SkyCoord."""
    values = checks.array(
        [given.ra, given.dec] if hasattr(given, "ra") else given, name, unit="deg"
    )
    if values.shape != (2,) or abs(values[1]) > 90:
        raise ValueError(f"{name} must be (ra, dec) in degrees, not {given}")
    return [float(value) for value in values]


@dataclass(frozen=True, eq=False)
class _Scene:
    """The density of events in a circle, and its integral."""

    psf: Model
    radius: float

    def density(self, x: Array, *args: float) -> Array:
        signal, background, east, north, *shape = args
        radii, areas = sphere.whole_sky()
        psf = self.psf(sphere.separation(x[0], x[1], east, north), shape)
        scale = signal / (self.psf(radii, shape) @ areas)[..., None]
        return np.asarray(scale * psf + background / sphere.cap_area(self.radius))

    def counts(self, *args: float) -> float:
        signal, background, east, north, *shape = args
        radii, areas, areas_inside = _rings_about(math.hypot(east, north), self.radius)
        psf = self.psf(radii, shape)
        return float(signal * (psf @ areas_inside) / (psf @ areas) + background)


@lru_cache(maxsize=8)  # a fit calls the cost several times for each position
def _rings_about(offset: float, radius: float) -> tuple[Array, Array, Array]:
    """Return the radii of rings about a source, their areas, and the areas inside the circle."""
    edges = np.array([[0], [abs(radius - offset)], [min(radius + offset, 180)], [180]])
    radii, areas = sphere.rings(edges[:-1], edges[1:])
    near, crossing, far = areas
    inside = (
        near * (offset < radius),
        crossing * sphere.ring_share(radii[1], offset, radius),
        0 * far,
    )
    return frozen(radii.ravel()), frozen(areas.ravel()), frozen(np.concatenate(inside))


_BRIGHT = 100  # the TS from which the contour is as good as an ellipse


class Ellipse(NamedTuple):
    """Semi-axes in degrees, and the major one's position angle from north through east."""

    major: float
    minor: float
    angle: float


@result
class Position(Result):
    """The result of `fit_position`.

    Attributes
    ----------
    ra, dec : float
        The best position in degrees.
    covariance : array
        Of the offsets to the east and north of that position, in square degrees on the sky.
    ts : float
        Against no source. It does not follow Wilks' theorem, as the position was free.
    fit : Fit
        The fit of the `PointSource` cost, with the counts and the PSF.
    """

    ra: float
    dec: float
    covariance: Array
    ts: float
    fit: Fit

    @property
    def errors(self) -> Array:
        """The 1 sigma errors to the east and north. The first is that of RA times cos(dec)."""
        return np.sqrt(np.diag(self.covariance))

    def ellipse(self, cl: float | None = None, *, sigma: float | None = None) -> Ellipse:
        """Return the ellipse that holds the true position with this chance, 68.27 % by default.

        It is that of the covariance. For a faint source, it is widened to enclose the `contour`.
        """
        rise = sigma_to_ts(level(cl, sigma, 2).z, 2)
        variances, axes = np.linalg.eigh(self.covariance * rise)
        minor, major = (np.sqrt(variances) * self._widening(rise, cl, sigma)).tolist()
        _, angle = sphere.polar(*axes[:, 1])
        return Ellipse(major, minor, float(angle % 180))

    def _widening(self, rise: float, cl: float | None, sigma: float | None) -> float:
        if self.ts > _BRIGHT or not isinstance(self.fit, Fit):  # a loaded one has no likelihood
            return 1.0
        try:
            found = contour(self.fit, "east", "north", cl, sigma=sigma, size=8)
        except (ValueError, FitError):
            return np.nan
        offsets = found.points - found.best
        reach = np.sum(offsets @ np.linalg.inv(self.covariance) * offsets, axis=1).max() / rise
        return float(np.sqrt(max(reach, 1.0)))

    def contour(
        self, cl: float | None = None, *, sigma: float | None = None, size: int = 24
    ) -> Contour:
        """Return the profile likelihood contour in ``ra`` and ``dec``, 68.27 % by default."""
        found = contour(self.fit, "east", "north", cl, sigma=sigma, size=size)
        ra, dec = self.fit.cost.frame.sky(found.x, found.y)
        return replace(found, names=("ra", "dec"), x=ra, y=dec, best=(self.ra, self.dec))

    def test(self, ra: float, dec: float) -> Wilks:
        """Test whether the source is at a given position, such as a counterpart's."""
        east, north = self.fit.cost.frame.offsets(*sky_position([ra, dec], "(ra, dec)"))
        return wilks(self.fit, {"east": east, "north": north})

    def _title(self) -> str:
        return "Position of a point source (unbinned likelihood, degrees, statistical errors)"

    def _rows(self) -> Rows:
        east, north = self.errors
        major, minor, angle = self.ellipse()
        others = [
            (name, " ".join(cells).rstrip())
            for name, *cells in self.fit._rows()
            if name not in ("east", "north")
        ]
        return [
            ("ra", f"{measured(self.ra, east)} on the sky"),
            ("dec", measured(self.dec, north)),
            ("68.27 % ellipse", f"{major:.2g} by {minor:.2g}, at {angle:.0f} deg from north"),
            *others,
            ("TS", f"{self.ts:.1f}, before trials"),
        ]


def fit_position(
    ra: ArrayLike,
    dec: ArrayLike,
    centre: Any,
    radius: float,
    psf: Function = gaussian,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> Position:
    r"""Fit the position of a point source to event directions, by minimising `PointSource`.

    The fit starts where the events are densest.

    Parameters
    ----------
    ra, dec, centre, radius, psf
        As for `PointSource`.
    start, fixed, limits : dict, optional
        As for `fit`. The parameters of your own PSF need start values. Fix the PSF where it is
        known: below a TS of 40, a fit with a free one is refused.

    Returns
    -------
    Position

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> ra, dec = np.random.default_rng(1).normal([0.1, 0.2], 0.05, (400, 2)).T
    >>> found = gl.fit_position(ra % 360, dec, centre=(0, 0), radius=1)
    >>> round(found.ra, 1), round(found.dec, 1), round(found.ellipse().major, 3)
    (0.1, 0.2, 0.004)
    """
    cost = PointSource(ra, dec, centre, radius, psf)
    start = _degrees(start)
    fixed = _degrees(fixed)
    if cost.number < 2:
        raise ValueError(
            f"only {cost.number:g} events lie in the circle; are all angles in degrees?"
        )
    starts = [guess | start | fixed for guess in _guesses(cost)]
    if missing := [name for name in cost.parameters if name not in starts[0]]:
        raise ValueError(f"start lacks a value for the PSF's {', '.join(missing)}")
    with np.errstate(all="ignore"):
        first = min(starts, key=lambda values: cost(*cost.arguments(values)))
    best = fit(cost, first, fixed=fixed, limits=_degrees(limits))
    ts = wilks(best, {"n_signal": 0}).ts if best.objective.free[0] else np.nan
    notes = _checked_notes(best, ts)
    ra, dec = cost.frame.sky(*best.values["east", "north"]).tolist()
    local = propagate(
        lambda east, north: Frame(ra, dec).offsets(*cost.frame.sky(east, north)), best
    )
    return Position(ra=ra, dec=dec, covariance=local.covariance, ts=ts, fit=best, notes=notes)


def _degrees(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return values by name, with angles in degrees."""
    return {
        name: checks.array(value, name, checks.NUMBER, "deg") if checks.unit_of(value) else value
        for name, value in dict(given or {}).items()
    }


def _checked_notes(best: Fit, ts: float) -> tuple[str, ...]:
    """Refuse a fit that may rest on a chance clump, and return what must be said of any other."""
    psf_is_free = best.objective.free[_FIRST_OF_PSF:].any()
    if ts < _LEAST_FREE_TS and psf_is_free:
        raise FitError(
            f"the source is too faint to fit the PSF as well (TS {ts:.3g}), since a narrow PSF "
            "fits any chance clump; pass the PSF's parameters in fixed="
        )
    if not np.all(best.errors["east", "north"] > 0):
        raise FitError(f"the position is not determined (TS {ts:.3g}): {'; '.join(best.notes)}")
    notes = best.notes
    if ts < _DETECTED_TS:
        notes += ("so weak a source may be a fluctuation, and its errors are rough",)
    one_source_event = best.values.to_dict() | {"n_signal": 1.0, "n_background": 0.0}
    share = best.cost.expected(best.cost.arguments(one_source_event))
    if share < _LEAST_SHARE_INSIDE:
        notes += (f"only {100 * share:.2g} % of the PSF, and so of n_signal, is in the circle",)
    return notes


def _guesses(cost: PointSource) -> list[dict[str, float]]:
    """Return start values at the tightest clump of 4, 8, 16, ... events."""
    trials = cost.offsets.T[:: int(cost.number) // _MOST_TRIALS + 1]
    tree = scipy.spatial.KDTree(trials)
    guesses = []
    for count in sorted({min(size, len(trials)) for size in _CLUMP_SIZES}):
        distances, members = tree.query(trials, count)
        reach = distances[:, -1]
        tightest = reach.argmin()
        east, north = trials[members[tightest]].mean(axis=0)
        width = reach[tightest] / _CONTAINMENT
        width = float(np.clip(width, _NARROWEST_START * cost.radius, cost.radius / 2))
        signal = min(count / len(trials), _MOST_SIGNAL_SHARE) * cost.number
        counts = {"n_signal": signal, "n_background": cost.number - signal}
        guesses.append(counts | {"east": east, "north": north} | _psf_start(cost.psf, width))
    return guesses


def _psf_start(psf: Function, width: float) -> dict[str, float]:
    """Return typical values for one of our PSFs of about this width, and none for another."""
    if psf is gaussian:
        return {"sigma": width}
    if psf is double_gaussian:
        return {"sigma1": width / 1.5, "sigma2": width * 1.5, "fraction": 0.5}
    if psf is king:
        return {"sigma": width, "gamma": 3}
    return {}
