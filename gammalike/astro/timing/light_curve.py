"""Light curves from one spectrum per time bin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from iminuit.cost import NormalConstraint
from numpy.typing import ArrayLike

from gammalike.astro.runs import FACTORS, is_run, terms_of, unshared_before
from gammalike.astro.slices import (
    NORM,
    Channels,
    Cut,
    Fitted,
    concerning,
    constraints_of,
    efficiency_of,
    limits_of,
    others_of,
    spread_of,
    with_constraints,
)
from gammalike.astro.spectrum import Spectrum, within
from gammalike.astro.timing.constancy import has_enough_counts, toys_of, varying
from gammalike.astro.timing.shape import Shape, shape_of
from gammalike.astro.timing.steady import steady_fit
from gammalike.astro.timing.time_bins import TimeBin, label, time_bins
from gammalike.astro.timing.variability import (
    DETECTED_SIGMA,
    LightCurve,
    Variability,
    calibrated,
    excess_variance,
    read_time,
)
from gammalike.cost.profiled import Profiled
from gammalike.each.fits import Fits
from gammalike.fitting.fit import as_fit
from gammalike.fitting.fit import fit as minimum
from gammalike.fitting.objective import FitError
from gammalike.fitting.result import Fit
from gammalike.inference.limits import interval, upper_limit
from gammalike.inference.wilks import wilks
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.inputs.model import Function
from gammalike.limits import default_method
from gammalike.numerics.arrays import Array
from gammalike.results import two_sided
from gammalike.stats.measurements import Measurement
from gammalike.stats.significance import level, ts_to_p
from gammalike.toys.runs import toy_count

_REST = "the rest"  # the name of the factor on the other components
_NOT_NEGATIVE = {NORM: (0, None)}
_START = {NORM: 1.0, _REST: 1.0}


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

    The flux is :math:`F = \int f(E)\, dE` over ``energy_range``, in 1/(cm2 s). In each time bin,
    one factor on the fitted shape :math:`f` is fitted to the good channels wholly inside that
    range, through the bin's own response. So bins with different thresholds or areas compare.
    Channels that the fit leaves out of a spectrum's own run, within its range, stay out. If the
    source is too faint to show its free shape, :math:`f` is a power law of index 2, with a note.

    The fit's ``efficiency``, ``energy_scale`` and ``background_scale`` apply. If its runs differ in
    them, each spectrum must hold the data of one run. An uncertain background, the other components
    and nuisances that not all bins share are profiled in every number and in the test. A shared
    efficiency or energy scale is profiled in the limits alone, since it moves all bins together.
    Free other components are first fitted again, with an amplitude of the source for each run.

    Parameters
    ----------
    spectra : sequence of Spectrum
        One for each time bin. One without a channel in the range is left out, with a note.
    fit : Fit or Minuit
        A fit that gives the spectral shape, usually of all the spectra together. A strong flare
        biases it if the background is uncertain or the thresholds differ. For a source without
        other components, give each run its own amplitude then.
    energy_range : (float, float)
        The upper end may be infinite.
    model : callable, optional
        ``f(energy, a, b, ...)``, by default the cost's own. It picks a component as in
        `flux_points`.
    time : array-like, optional
        A time for each spectrum. By default, the MJD of its middle, or else its index.
    cl, n, rng
        As for `variability`.

    Returns
    -------
    Variability
        Its ``light_curve`` has the fluxes and limits.

    See Also
    --------
    variability, fit_each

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
    n, cl = toy_count(n), level(cl, None, 1).cl
    notes = list(fit.caveats)
    times, time_unit, time_notes = _times(time, spectra)
    with np.errstate(all="ignore"):
        shape = shape_of(fit, model, ends, fit.point.x)
        notes += shape.notes
        bins = _bins_with_data(spectra, ~np.isnan(times), fit, shape, ends, notes)
        # The test keeps the user's fit, which is that of its null hypothesis.
        slices = for_test = _Slices(fit, list(bins.values()), shape, fit.root)
        if steady := steady_fit(fit, shape):
            shape = shape_of(fit, model, ends, steady.x)
            bins = _bins_with_data(spectra, ~np.isnan(times), fit, shape, ends, [])
            slices = _Slices(fit, list(bins.values()), shape, steady.root)
            notes.append("the model was fitted again, with the source's amplitude free in each run")
        notes += slices.notes
        if model is not None and not any(is_run(cost) for cost, _ in terms_of(fit.objective)):
            notes.append("the fit has no counts spectrum, so model is taken for all of the signal")
        curve = LightCurve(
            time=times[list(bins)],
            cl=cl,
            method=default_method("upper"),
            flux_unit="1 / (cm2 s)",
            time_unit=time_unit,
            notes=(*notes, *time_notes),
            **_points(slices, cl),
        )
        return _tested(for_test, slices, curve, n, rng)


class _Slices:
    """The channels of the time bins, and their costs.

    Attributes
    ----------
    unit : float
        The flux at a norm of 1.
    rest_error : float
        The relative error of the other components' counts, as the other bins measure them.
    """

    def __init__(self, fit: Fit, bins: list[TimeBin], shape: Shape, root: Array) -> None:
        self.unit = shape.flux
        self._fit = fit
        self._bins = bins
        self._shape = shape
        self._constraints = constraints_of(fit)
        self.limits = limits_of(fit)
        self.rest_error = self._rest_error(root)
        self.unmerged = self._channels(is_for_limits=False)
        self.channels = [channels.merged() for channels in self.unmerged]

    @property
    def for_limits(self) -> list[Channels] | None:
        """The channels with the errors that move all bins together, if there are any."""
        channels = self._channels(is_for_limits=True)
        pairs = zip(channels, self.unmerged, strict=True)
        is_same = all(repr(a.options) == repr(b.options) for a, b in pairs)
        return None if is_same else [own.merged() for own in channels]

    def costs(self, channels: Sequence[Channels]) -> list[Any]:
        """Return the cost of each bin on its own."""
        return [self._constrained([cost]) for cost in self._data(channels)]

    def total(self, channels: Sequence[Channels]) -> Any:
        """Return the cost of one norm for all bins."""
        return self._constrained(self._data(channels))

    @property
    def notes(self) -> list[str]:
        """What was assumed of the background and of the fit's factors."""
        notes = []
        if any(own for _, own in self._bins):
            notes.append("the own nuisances of some time bins are as measured, with their errors")
        if held := sorted(unshared_before(run for run, _ in self._bins)):
            notes.append(
                f"{self._fit.objective.named(held)}: as in the fit, which hides any change between "
                "the runs that differ in it; give a calibration as efficiency= instead"
            )
        for name in FACTORS:
            values = {run.factor(name) for run, _ in self._bins if name not in run.setting.measured}
            if values - {1}:
                notes.append(f"{name} is as in the fit")
        if any(run.rest.any() for run, _ in self._bins):
            notes.append("the model's other components count as a background that does not vary")
        return notes

    def _channels(self, is_for_limits: bool) -> list[Channels]:
        found = []
        efficiencies = self._all_factors() if is_for_limits else self._own_factors()
        for (run, _), efficiency in zip(self._bins, efficiencies, strict=True):
            cuts = [(run, run.used)]
            options = {"min_off": run.cost.min_off} if isinstance(run.cost, Profiled) else {}
            channels = Channels.of(cuts, [self._shape.counts(run)], **options)
            found.append(channels.uncertain_by(efficiency, run))
        return found

    def _all_factors(self) -> list[Measurement | None]:
        """Return each bin's uncertain factor on the signal."""
        return [
            efficiency_of(self._fit, [(run, run.used)], FACTORS, f"factor {k}", run.before)
            for k, (run, _) in enumerate(self._bins)
        ]

    def _own_factors(self) -> list[Measurement | None]:
        """Return the factor from nuisances that not all bins share, which is one for each group."""
        keys = [
            tuple((name, run.setting.measured[name]) for name in own if name != "background_scale")
            for run, own in self._bins
        ]
        groups: dict[Any, list[Cut]] = {}
        for key, (run, _) in zip(keys, self._bins, strict=True):
            groups.setdefault(key, []).append((run, run.used))
        is_any_in_two_groups = len(set().union(*groups)) < sum(map(len, groups))
        if is_any_in_two_groups:
            raise ValueError(
                "efficiency and energy_scale are shared by different groups of time bins; give "
                "each group both of its own, or fix one"
            )
        factors = {
            key: efficiency_of(self._fit, cuts, dict(key), f"factor {k}", before=())
            for k, (key, cuts) in enumerate(groups.items())
        }
        return [factors[key] for key in keys]

    def _data(self, channels: Sequence[Channels]) -> list[Any]:
        size = max(len(own.signal) for own in channels)
        if not self.rest_error:
            return [own.cost(size) for own in channels]
        return [own.cost_of(partial(_beside, own), [_REST]) for own in channels]

    def _constrained(self, costs: list[Any]) -> Any:
        rest = [NormalConstraint(_REST, 1.0, self.rest_error)] if self.rest_error else []
        return with_constraints([*costs, *rest], self._constraints)

    def _rest_error(self, root: Array) -> float:
        runs = list({run.setting.key: run for run, _ in self._bins}.values())
        others = sorted({i for run in runs for i in others_of(self._fit, run)})

        def counts(x: Array) -> float:
            return float(sum(run.rest_at(x)[run.used].sum() for run in runs))

        if not others or not counts(runs[0].x):
            return 0.0
        # A bin's own data are in the fit's error already, and must not count twice.
        size = len(self._bins)
        spread = spread_of(counts, self._fit, runs[0].x, root, others)
        return float(spread * np.sqrt(size / (size - 1)))


def _beside(channels: Channels, signal: Array, norm: Any, rest: Any) -> Array:
    return np.asarray((norm * signal + rest * channels.rest) / channels.efficiency)


def _points(slices: _Slices, cl: float) -> dict[str, Any]:
    """Return the columns of the light curve."""
    unit = slices.unit
    fitted = for_limits = Fitted.of(slices.costs(slices.channels), _START, limits=slices.limits)
    if channels := slices.for_limits:
        for_limits = Fitted.of(slices.costs(channels), _START, limits=slices.limits)
    flux, lower, upper = fitted.each(_ends) * unit
    significance = fitted.each(lambda fits: wilks(fits, {NORM: 0}).significance)
    return {
        "flux": flux,
        "flux_errn": flux - lower,
        "flux_errp": upper - flux,
        "flux_limit": for_limits.each(lambda fits: upper_limit(fits, NORM, cl).value) * unit,
        "significance": significance,
        "is_limit": significance < DETECTED_SIGMA,
    }


def _ends(fits: Fits) -> Any:
    found = interval(fits, NORM, method="unbounded")
    return found.best, found.lower, found.upper


def _tested(
    slices: _Slices, of_points: _Slices, curve: LightCurve, n: int, rng: Seed
) -> Variability:
    """Return the light curve with the test of a constant flux."""
    notes = list(curve.notes)
    constant = _constant(slices.total(slices.channels), slices.limits)
    # The test needs every bin, but the mean flux would be biased by bins without OFF counts.
    pooled = of_points.total(of_points.unmerged)
    mean = _constant(pooled, slices.limits) if pooled.notes or of_points is not slices else constant
    known = [channels.at(constant.values.to_dict()) for channels in slices.channels]
    is_asymptotic = has_enough_counts(known, constant.values[NORM])
    # Both hypotheses have the same bounds, or else a steady deficit would count as a variation.
    limits = slices.limits | ({} if is_asymptotic else _NOT_NEGATIVE)
    if is_asymptotic and NORM in constant.at_limit:
        constant = minimum(constant, limits={NORM: None})
    lowest, fitted = varying(slices.costs(slices.channels), constant, limits)
    if np.isnan(lowest):
        raise FitError("the flux of a time bin cannot be fitted; use longer bins")
    ts, dof = max(constant.fval - lowest, 0.0), len(known) - 1
    if is_asymptotic:
        log_p, method = ts_to_p(ts, dof, log=True), "chi-square distribution"
    else:
        log_p, method = calibrated(toys_of(known, n, rng), ts, notes)
    # An error that the bins share is no scatter.
    errors = fitted.each(lambda fits: fits.errors[NORM]) * slices.unit
    errors = np.where(errors > 0, errors, (curve.flux_errn + curve.flux_errp) / 2)
    scatter = excess_variance(curve.flux, errors, notes)
    return Variability(
        ts=ts,
        dof=dof,
        method=method,
        flux=mean.values[NORM] * of_points.unit,
        flux_error=mean.errors[NORM] * of_points.unit,
        light_curve=curve,
        notes=tuple(notes),
        **two_sided(log_p),
        **scatter,
    )


def _constant(cost: Any, limits: dict[str, Any]) -> Fit:
    own = concerning(cost, start=_START, limits=limits | _NOT_NEGATIVE)
    return minimum(cost, **own, signal=NORM)


def _bins_with_data(
    spectra: list[Spectrum],
    is_wanted: Any,
    fit: Fit,
    shape: Shape,
    ends: Array,
    notes: list[str],
) -> dict[int, TimeBin]:
    """Return the time bins that have a signal between the ends, by the index of their spectrum."""
    channels = {k: s.good & within(s.response.edges, *ends) for k, s in enumerate(spectra)}
    chosen = {k: spectra[k] for k, used in channels.items() if used.any() and is_wanted[k]}
    found = time_bins(chosen, channels, fit, shape.part, shape.x)
    bins = {k: own for k, own in found.items() if shape.counts(own.run).any()}
    if len(bins) < 2:
        raise ValueError("fewer than 2 spectra have a good channel and a signal in energy_range")
    empty = [k for k in channels if k not in bins and is_wanted[k]]
    notes += [f"{label(spectra[k], k)} has no data in energy_range" for k in empty]
    return bins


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


def _times(time: Any, spectra: list[Spectrum]) -> tuple[Array, str, list[str]]:
    """Return the time of each spectrum, which is NaN if masked, with its unit and notes."""
    notes: list[str] = []
    unit = "d" if hasattr(time, "mjd") else str(checks.unit_of(time) or "")
    if time is None:
        time = _middles(spectra, notes)
        unit = "" if time is None else "d"
    values, keep = checks.masked(read_time(time, len(spectra)), "time")
    values = values if keep is None else np.where(keep, values, np.nan)
    return np.array(checks.to_shape(values, "time", (len(spectra),))), unit, notes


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
