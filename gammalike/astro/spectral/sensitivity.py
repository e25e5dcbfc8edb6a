"""Differential sensitivity."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.astro.runs import Run, notes_on, runs_of
from gammalike.astro.spectral.bands import Band, assumed_notes, cut_into_bands
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.cost.sum import Sum
from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.objective import Objective
from gammalike.inputs import checks
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.crossing import crossing
from gammalike.results import Columnar, result, spectral_units
from gammalike.stats.measurements import Measurement

_CRITERIA = np.array(["significance", "counts", "background", "no data"])
_SWAMPED = 2  # among the criteria
_MOST_SUBSETS = 10  # of one size, which are all that five kinds of run have
_LIKE_NOISE = 0.1  # in the logarithm of the excess's variance
_SHARE_TOLERANCE = 1e-4  # of a run, to which the part of it that helps is found


@result
class Sensitivity(Columnar):
    """The result of `differential_sensitivity`, with one element per band in each array.

    Attributes
    ----------
    e_min, e_max, energy : array
        As in `FluxPoints`.
    flux, excess, background : array
        The least detectable flux at ``energy``, its counts, and the background counts.
    criterion : array of str
        What sets it: "significance", "counts" or "background". A band with "no data" has NaN.
    sigma : float
        The significance asked for.
    """

    e_min: Array
    e_max: Array
    energy: Array
    flux: Array
    excess: Array
    background: Array
    criterion: Any
    sigma: float
    energy_unit: str = "TeV"
    is_flux: bool = True

    def _units(self) -> dict[str, str]:
        return spectral_units(self.energy_unit, self.is_flux)

    def _title(self) -> str:
        return f"Differential sensitivity ({self.sigma:g} sigma in each band, likelihood ratio)"


def differential_sensitivity(
    cost: Any,
    values: Any,
    edges: ArrayLike,
    *,
    sigma: float = 5.0,
    min_counts: float = 10.0,
    min_fraction: float = 0.05,
    index: float = 2.0,
) -> Sensitivity:
    r"""Find the least flux that each band alone would detect.

    Each run's counts are summed over the band, and the runs' likelihoods combined, with an
    uncertain background profiled. The excess must reach all of :math:`\sqrt{\mathrm{TS}} = \sigma`,
    ``min_counts``, and ``min_fraction`` of the background. Where the last decides, the runs with
    most background per signal are left out as far as that helps, so more data never do harm.

    Parameters
    ----------
    cost : cost
        Count costs with a `Response`. Their ON counts play no part.
    values : dict
        Parameter values that give the assumed shape, with any amplitude above 0.
    edges : array-like
        Band edges, as for `flux_points`.
    sigma, min_counts, min_fraction : float
        The three criteria.
    index : float
        That of the power law which is assumed in a band where the shape vanishes.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> import gammalike as gl
    >>> response = gl.Response([1, 2, 4], exposure=1e13)
    >>> cost = gl.OnOff([0, 0], [500, 2], 0.2, response, gl.spectra.power_law)
    >>> found = gl.differential_sensitivity(cost, {"amplitude": 1, "index": 2}, [1, 2, 4])
    >>> found.excess.round(1), found.criterion.tolist()
    (array([60.5, 10. ]), ['significance', 'counts'])
    """
    criteria = _Criteria(
        checks.scalar(sigma, "sigma", checks.POSITIVE),
        checks.scalar(min_counts, "min_counts", checks.NON_NEGATIVE),
        checks.scalar(min_fraction, "min_fraction", checks.NON_NEGATIVE),
    )
    objective = Objective.of(cost)
    x = np.array(objective.total().arguments(values))
    edges = checks.edges(edges, "edges", objective.unit, checks.NUMBER)
    runs, others = runs_of(objective, x, None, edges)
    index = checks.scalar(index, "index")
    bands = [
        replace(band, index=index) if band.parts and band.has_vanished else band
        for band in cut_into_bands(runs, edges)
    ]
    found = [_least_flux(band, criteria) for band in bands]
    return Sensitivity(
        e_min=np.array([band.low for band in bands]),
        e_max=np.array([band.high for band in bands]),
        energy=np.array([band.energy for band in bands]),
        flux=np.array([row.flux for row in found]),
        excess=np.array([row.excess for row in found]),
        background=np.array([row.background for row in found]),
        criterion=_CRITERIA[[row.criterion for row in found]],
        sigma=criteria.sigma,
        energy_unit=objective.energy_unit,
        is_flux=objective.is_flux is not False,
        notes=(*notes_on(others), *assumed_notes(bands, index)),
    )


class _Criteria(NamedTuple):
    sigma: float
    counts: float
    fraction: float


class _Row(NamedTuple):
    flux: float = np.nan
    excess: float = np.nan
    background: float = np.nan
    criterion: int = -1


class _Total(NamedTuple):
    """A run's counts in a band: the signal at a norm of 1, the background, and how it is known."""

    signal: float
    background: float
    variance: float
    """Of the measured background."""
    alpha: float | None
    scale: Any

    @classmethod
    def of(cls, run: Run, keep: Mask, signal: Array) -> _Total:
        """Sum the channels. OFF counts keep their background and its variance."""
        background, error = (column[keep] for column in run.cost.measured_background())
        scale = run.factor("background_scale")
        total = max(float(background.sum()), 0.0)
        if not isinstance(run.cost, OnOff):
            return cls(float(signal.sum()), total, float(error @ error), None, scale)
        alpha = float(np.average(run.cost.alpha[keep], weights=background if total else None))
        return cls(float(signal.sum()), total, alpha * total, alpha, scale)

    @property
    def scaled_background(self) -> float:
        """The background, with its scale as measured."""
        return float(self.background * getattr(self.scale, "value", self.scale))

    @property
    def kind(self) -> tuple[Any, ...]:
        """Equal for runs whose backgrounds are known about equally well."""
        noise = self.variance / (self.background or 1.0)
        return self.scale if isinstance(self.scale, Measurement) else None, round(
            np.log1p(noise) / _LIKE_NOISE
        )

    def share(self, share: float) -> _Total:
        """Return the same for a share of the run's time."""
        return self._replace(
            signal=share * self.signal,
            background=share * self.background,
            variance=share * self.variance,
        )

    def cost(self, norm: float) -> Any:
        """Return the cost of the counts that are expected for a signal."""
        counts = self.scaled_background + norm * self.signal
        if self.alpha is None:
            return PGStat(
                counts, self.background, self.variance**0.5, background_scale=self.scale, min_off=0
            )
        n_off = self.background / self.alpha
        return OnOff(counts, n_off, self.alpha, background_scale=self.scale, min_off=0)


def _least_flux(band: Band, criteria: _Criteria) -> _Row:
    parts = zip(band.parts, band.signals if band.parts else (), strict=True)
    totals = [_Total.of(*part, signal) for part, signal in parts if signal.sum() > 0]
    if not totals:
        return _Row()
    totals.sort(key=lambda total: total.scaled_background / total.signal)
    rows = [_from_purest(totals, criteria)]
    kinds = list(dict.fromkeys(total.kind for total in totals))
    # A pure run may help less than another, if its background is less well known.
    for size in range(1, len(kinds)) if rows[0].criterion == _SWAMPED else ():
        subsets = combinations(kinds, size) if comb(len(kinds), size) <= _MOST_SUBSETS else ()
        rows += [_from_purest([t for t in totals if t.kind in some], criteria) for some in subsets]
    best = min(rows)
    return best._replace(flux=best.flux * band.flux)


def _from_purest(totals: list[_Total], criteria: _Criteria) -> _Row:
    """Return the least norm, in place of the flux, from as many of the first runs as help."""

    @cache
    def needs(runs: float) -> tuple[list[float], list[_Total]]:
        """Return the norm that each criterion needs, if so many of the purest runs are used."""
        used = [total.share(min(runs - k, 1)) for k, total in enumerate(totals) if k < runs]
        signal = sum(total.signal for total in used)
        background = sum(total.scaled_background for total in used)
        least = criteria.counts, criteria.fraction * background
        return [_detectable(used, criteria.sigma), *(counts / signal for counts in least)], used

    def surplus(runs: float) -> float:
        *others, background = needs(runs)[0]
        return background - max(others)

    # Each further run eases the first two criteria, and tightens the third.
    runs: float = len(totals)
    is_swamped = surplus(runs) > 0
    if is_swamped:
        is_first_enough = surplus(1) >= 0
        runs = (
            1 if is_first_enough else scipy.optimize.brentq(surplus, 1, runs, xtol=_SHARE_TOLERANCE)
        )
    norms, used = needs(runs)
    return _Row(
        flux=max(norms),
        excess=max(norms) * sum(total.signal for total in used),
        background=sum(total.scaled_background for total in used),
        criterion=_SWAMPED if is_swamped else int(np.argmax(norms)),
    )


def _detectable(totals: list[_Total], sigma: float) -> float:
    """Return the norm whose expected counts have a significance of ``sigma``."""
    if any(total.alpha is None and not total.background for total in totals):
        return 0.0  # without a background, any signal is significant

    def shortfall(norms: Array) -> Any:
        cost = Sum(*(total.cost(norms[0]) for total in totals))
        return float(np.sqrt(max(minimum(cost, fixed={"signal": 0}).fval, 0.0))) - sigma

    signal = sum(total.signal for total in totals)
    variance = sum(total.scaled_background + total.variance for total in totals)
    step = sigma * (np.sqrt(variance) + sigma / 6) / signal
    return float(crossing(shortfall, 0.0, -sigma, step, np.inf)[0])
