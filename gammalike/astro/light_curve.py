"""Light curves from one spectrum per time bin."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro import own_nuisances as own
from gammalike.astro.conditions import (
    Conditions,
    conditions_of,
    has_background,
    has_counts,
    runs_in,
)
from gammalike.astro.spectrum import Spectrum, within
from gammalike.astro.variability import Variability, variability
from gammalike.counting.counting import Counting
from gammalike.fitting.fit import as_fit
from gammalike.fitting.result import Fit
from gammalike.inference.decorrelation import Placed, model_and_positions
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.inputs.model import Function
from gammalike.instrument.domain import Domain
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.quadrature import IntegrationError
from gammalike.stats.kernels import TINY
from gammalike.stats.measurements import Measurement

_KNOWN_ALPHA = 1e-6  # OFF counts at this alpha give a background that is as good as known


class _Totals(NamedTuple):
    """One time bin as `variability` takes it, or with arrays all of them."""

    n_on: Any
    n_off: Any
    alpha: Any
    exposure: Any
    spread: Any
    """The relative error of the exposure."""
    rest: Any
    """The counts of the model's other components."""


def light_curve(
    spectra: Iterable[Spectrum],
    fit: Any,
    energy_range: Any,
    *,
    model: Function | None = None,
    time: ArrayLike | None = None,
    cl: float | None = None,
    n: int = 2000,
    rng: Seed = None,
) -> Variability:
    r"""Find the flux in each time bin, and test whether it is constant.

    The flux is :math:`F = \int f(E)\, dE` over ``energy_range``, in 1/(cm2 s). The counts of each
    spectrum's good channels wholly inside that range are summed, and its response gives the counts
    per unit of :math:`F` for the fitted shape :math:`f`. So bins with different thresholds or
    areas compare.

    The fit's ``efficiency``, ``energy_scale`` and ``background_scale`` apply. If its runs differ in
    them, each spectrum must hold the data of one run. A nuisance that only one time bin has is
    taken as measured, and its error enters that bin's errors, its limit and the test. Those that
    bins share are held at their fitted values, like the shape, and add no error.

    Parameters
    ----------
    spectra : sequence of Spectrum
        One for each time bin. One without a channel in the range is left out, with a note.
    fit : Fit or Minuit
        A fit that gives the spectral shape, usually of all the spectra together.
    energy_range : (float, float)
        The upper end may be infinite.
    model : callable, optional
        ``f(energy, a, b, ...)``, by default the cost's own. If it is one component of that, the
        others are held as fitted, and count as background.
    time : array-like, optional
        A time for each spectrum. By default, the MJD of its middle, or else its index.
    cl, n, rng
        As for `variability`.

    Returns
    -------
    Variability
        Its ``light_curve`` has the fluxes and limits.

    Examples
    --------
    >>> import gammalike as gl
    >>> response = gl.Response([1, 2, 4], exposure=1e13)
    >>> counts = [60, 30], [110, 55]
    >>> nights = [gl.Spectrum(n, response, n_off=[50, 25], alpha=0.2) for n in counts]
    >>> cost = sum(night.cost(gl.spectra.power_law) for night in nights)
    >>> found = gl.light_curve(nights, gl.fit(cost, {"amplitude": 1e-11, "index": 2}), (1, 4))
    >>> found.light_curve.flux * 1e12
    array([ 7.5, 15. ])
    """
    fit = as_fit(fit)
    spectra = _checked(spectra, fit.objective.energy_unit)
    ends = checks.edges(energy_range, "energy_range", fit.objective.unit, checks.NUMBER)
    if len(ends) != 2:
        raise ValueError(f"energy_range must be (low, high), not {energy_range}")
    source = _Source(fit, model_and_positions(fit, model), ends)
    runs = runs_in(fit)
    labels = [_label(spectra, i) for i in range(len(spectra))]
    conditions = [
        conditions_of(spectrum, label, among) if source.channels(spectrum).any() else Conditions()
        for spectrum, label, among in zip(spectra, labels, _candidates(spectra, runs), strict=True)
    ]
    nuisances = own.own_nuisances(conditions, fit)
    bins = _Totals(*np.array(list(map(source.totals, spectra, labels, conditions, nuisances))).T)
    is_empty = bins.exposure <= 0
    if np.sum(~is_empty) < 2:
        raise ValueError("fewer than 2 spectra have a good channel and a signal in energy_range")

    notes = [f"{labels[i]} has no data in energy_range" for i in np.flatnonzero(is_empty)]
    if any(spectrum.background_error is not None for spectrum in spectra):
        notes.append("a Gaussian background counts as OFF counts of the same mean and variance")
    notes += _factor_notes(conditions, nuisances)
    if bins.rest.any():
        notes.append("the model's other components are held as fitted, and count as background")
    if model is not None and not runs:
        notes.append("the fit has no counts spectrum, so model is taken for all of the signal")
    time_unit = "d" if hasattr(time, "mjd") else str(checks.unit_of(time) or "")
    if time is None:
        time = _middles(spectra, notes)
        time_unit = "" if time is None else "d"
    given = [measurement for named in nuisances for measurement in named.values()]
    found = _variability(bins, given, time=time, cl=cl, n=n, rng=rng)
    units: dict[str, Any] = {"flux_unit": "1 / (cm2 s)", "time_unit": time_unit}
    curve = replace(found.light_curve, notes=tuple(notes), **units)
    return replace(found, light_curve=curve, notes=(*notes, *found.notes))


def _variability(bins: _Totals, nuisances: list[Measurement], **options: Any) -> Variability:
    """Return the test and the fluxes, with the errors of the exposures in both."""
    n_on, n_off, alpha, exposure, spread, _ = bins
    used = exposure > 0
    masked = np.ma.masked_array(exposure, ~used)
    plain = variability(n_on, n_off, alpha, masked, **options)
    if not spread.any():
        return plain
    factor = own.dispersion(plain.flux * exposure, n_off, alpha, spread)
    tested = variability(n_on / factor, n_off / factor, alpha, masked / factor, **options)
    efficiency = own.uncertain_exposure(exposure[used], spread[used], nuisances)
    counts = Counting(n_on[used], n_off[used], alpha[used], efficiency=efficiency)
    return replace(tested, light_curve=own.with_errors_of(counts, plain.light_curve))


def _checked(spectra: Any, unit: str) -> list[Spectrum]:
    listed = list(spectra) if isinstance(spectra, Iterable) else [spectra]
    for spectrum in listed:
        if not isinstance(spectrum, Spectrum):
            kind = type(spectrum).__name__
            raise TypeError(f"spectra must hold results of read_ogip or from_gammapy, not {kind}")
        if spectrum.energy_unit != unit:
            raise ValueError(f"the fit is in {unit}, but a spectrum is in {spectrum.energy_unit}")
    if len(listed) < 2:
        raise ValueError(f"spectra must hold at least 2 time bins, but has {len(listed)}")
    return listed


def _label(spectra: list[Spectrum], i: int) -> str:
    name = spectra[i].name
    return f"spectrum {i} ({name})" if name else f"spectrum {i}"


def _candidates(spectra: list[Spectrum], runs: list[Conditions]) -> list[list[Conditions]]:
    """Return the runs that may hold each spectrum. Their order tells apart those of equal data."""
    is_in_order = len(runs) == len(spectra) and all(map(_holds, runs, spectra))
    return [[run] for run in runs] if is_in_order else [runs] * len(spectra)


def _holds(run: Conditions, spectrum: Spectrum) -> bool:
    return has_counts(run.cost, spectrum) and has_background(run.cost, spectrum)


def _factor_notes(runs: list[Conditions], nuisances: list[dict[str, Measurement]]) -> list[str]:
    """Say which of the fit's factors were applied."""
    notes = []
    if any(nuisances):
        notes.append("a time bin's own nuisances are as measured, and their errors are included")
    for name in Conditions().factors:
        values = {
            run.factors[name]
            for run, named in zip(runs, nuisances, strict=True)
            if run.cost is not None and not own.sets(name, run, named)
        }
        if len(values) > 1:
            notes.append(f"runs differ in their {name}; a fitted one absorbs some of any variation")
        elif values - {1}:
            notes.append(f"{name} is held at {values.pop():.4g}, as in the fit")
    return notes


class _Source:
    """The fitted spectrum, with parameters ``x`` at which it has a ``flux`` between the ends."""

    def __init__(self, fit: Fit, spectrum: Placed, ends: Array) -> None:
        self.fit = fit
        self.spectrum = spectrum
        self.ends = ends
        self.x = fit.point.x
        if self._integral() == 0:  # without a signal there is still the shape that was assumed
            is_off = np.isin(fit.parameters, fit.signals) & (self.x == 0)
            self.x = np.where(is_off, 1.0, self.x)
        self.flux = self._integral()
        if not 0 < abs(self.flux) < np.inf:
            raise ValueError(f"the fitted spectrum's integral over energy_range is {self.flux}")

    @np.errstate(all="ignore")
    def _integral(self) -> float:
        model, positions = self.spectrum
        try:
            domain = Domain(self.ends[None], np.empty(0))
            return float(domain.integral(model, self.x[positions].tolist()))
        except IntegrationError:
            return np.inf

    def channels(self, spectrum: Spectrum) -> Mask:
        """Return which channels are good and lie between the ends."""
        return np.asarray(spectrum.good & within(spectrum.response.edges, *self.ends))

    @np.errstate(all="ignore")
    def totals(
        self, spectrum: Spectrum, label: str, run: Conditions, nuisances: dict[str, Measurement]
    ) -> _Totals:
        """Sum a spectrum's channels between the ends."""
        response = spectrum.response
        used = self.channels(spectrum)
        run = own.as_measured(run, nuisances, self.fit)
        signal = run.counts(response, self.spectrum, self.x)
        total = signal[used].sum()
        if total == 0:
            return _Totals(n_on=0, n_off=0, alpha=1, exposure=0, spread=0, rest=0)
        rest = run.rest(response, self.spectrum, self.fit, signal)[used].sum()
        if rest < 0:
            raise ValueError(f"the model's other components give negative counts in {label}")

        others = own.nudged(run, nuisances, self.fit)
        totals = [other.counts(response, self.spectrum, self.x)[used].sum() for other in others]
        scales = [other.background_scale for other in others]
        n_off, alpha = _off_counts(spectrum, used)
        n_off, alpha = _with_spread(n_off, alpha, own.spread(run.background_scale, scales))
        n_off, alpha = _with_known(n_off, alpha * run.background_scale, rest)
        spread = own.spread(total, totals)
        return _Totals(spectrum.n_on[used].sum(), n_off, alpha, total / self.flux, spread, rest)


def _with_spread(n_off: float, alpha: float, spread: float) -> tuple[float, float]:
    """Return OFF counts and an alpha for the same background, with a further relative error."""
    factor = 1 + spread**2 * n_off
    return n_off / factor, alpha * factor


def _with_known(n_off: float, alpha: float, known: float) -> tuple[float, float]:
    """Return OFF counts and an alpha for a background with more counts, but the same variance."""
    if known == 0:
        return n_off, alpha
    measured = alpha * max(n_off, 1)  # an empty OFF region still leaves the background uncertain
    diluted = max(alpha * measured / (measured + known), _KNOWN_ALPHA)
    return (alpha * n_off + known) / diluted, diluted


def _off_counts(spectrum: Spectrum, used: Mask) -> tuple[float, float]:
    """Return OFF counts and an alpha with the mean and variance of the channels' background."""
    if spectrum.n_off is not None and spectrum.alpha is not None:
        n_off, alphas = spectrum.n_off[used], spectrum.alpha[used]
        alpha = float(np.average(alphas, weights=alphas * n_off if n_off.any() else None))
        return float(n_off @ (alphas / alpha)), alpha
    background = 0.0 if spectrum.background is None else spectrum.background[used].sum()
    errors = spectrum.background_error
    error = 0.0 if errors is None else float(np.linalg.norm(errors[used]))
    # An estimate within its error of 0 is less than one OFF count, whose variance then holds.
    alpha = max(error**2 / max(background, error, TINY), _KNOWN_ALPHA)
    return max(background, 0.0) / alpha, alpha


def _middles(spectra: list[Spectrum], notes: list[str]) -> Array | None:
    """Return the MJD of each spectrum's middle, if all have one."""
    ends = np.array([[spectrum.start, spectrum.stop] for spectrum in spectra], float)
    if np.isnan(ends).any():
        notes.append("time is the index of each spectrum, as not all have times")
        return None
    scales = sorted({spectrum.time_scale for spectrum in spectra if spectrum.time_scale})
    if len(scales) > 1:
        notes.append(f"the times mix the scales {' and '.join(scales)}, which are not converted")
    return np.asarray(ends.mean(axis=1))
