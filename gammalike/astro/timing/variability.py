"""The test of a constant flux."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.onoff import OnOff
from gammalike.counting.counting import Counting
from gammalike.fitting.fit import fit
from gammalike.fitting.minimize import minimize
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.inputs.units import matching
from gammalike.numerics.arrays import Array, Mask
from gammalike.printing import Rows, measured, percent, show
from gammalike.results import Columnar, Test, flux_cells, result, two_sided
from gammalike.stats.significance import level, ts_to_p
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.ratio import reaches
from gammalike.toys.goodness import chi2_holds
from gammalike.toys.null import counted, failure_note
from gammalike.toys.runs import Columns, Run, run, toy_count

DETECTED_SIGMA = 2
"""Below this, a bin is shown as a limit."""

_TIME_UNITS = "s", "", "rad"  # a folded light curve has phases
_ENOUGH = 10  # toys beyond the data, which give the p-value to a third
_LEAST_COUNTS = 1e-12  # added to the expected counts, so that their shares exist if all are 0
_LEAST_SCATTER = 1e-6  # the relative variance of a background that follows its trend
_LEAST_FVAR = 1e-300  # avoids a division by 0


class _Bins(NamedTuple):
    n_on: Array
    n_off: Array
    alpha: Array
    exposure: Array
    time: Array


@result
class LightCurve(Columnar):
    """Fluxes in time bins, with one element per unmasked bin that has exposure.

    Attributes
    ----------
    time : array
        As given, or else the bin's index among all that were given.
    flux, flux_errn, flux_errp : array
        The best flux, which may be negative, with its lower and upper 1 sigma errors.
    flux_limit : array
        Its one-sided upper limit at ``cl``, by ``method``.
    significance, is_limit : array
        The signed root of the TS against no signal, and whether that is below 2 sigma.
    """

    time: Array
    flux: Array
    flux_errn: Array
    flux_errp: Array
    flux_limit: Array
    significance: Array
    is_limit: Mask
    cl: float
    method: str
    flux_unit: str = ""
    time_unit: str = ""

    def _units(self) -> dict[str, str]:
        fluxes = "flux", "flux_errn", "flux_errp", "flux_limit"
        return dict.fromkeys(fluxes, self.flux_unit) | {"time": self.time_unit}

    def _shown(self, columns: dict[str, Any]) -> dict[str, Any]:
        sigmas = columns["significance"].round(1)
        return {"time": columns["time"], "flux": flux_cells(columns), "significance": sigmas}

    def _title(self) -> str:
        return (
            f"Light curve (1 sigma errors, {percent(self.cl)} upper limits, method {self.method})"
        )


@result
class Variability(Test):
    """The result of `variability`.

    Attributes
    ----------
    ts, dof : float
        Twice the log-likelihood ratio of a free to a constant flux, and the bins less one.
    p_value, significance, method
        The chance that a constant source varies as much, in two-sided sigmas, and how it was found.
    flux, flux_error : float
        The best constant flux. Its error is NaN if that is 0.
    excess_variance, excess_variance_error : float
        The normalised excess variance, which is negative if the points scatter too little.
    fvar, fvar_error : float
        Its root, the fractional variability, which is then 0.
    light_curve : LightCurve
        The flux in each bin.
    """

    ts: float
    dof: int
    method: str
    flux: float
    flux_error: float
    excess_variance: float
    excess_variance_error: float
    fvar: float
    fvar_error: float
    light_curve: LightCurve

    def _title(self) -> str:
        return f"Test of a constant flux (likelihood ratio, {self.method})"

    def _rows(self) -> Rows:
        return [
            ("TS", self.ts),
            ("degrees of freedom", self.dof),
            *super()._rows(),
            (
                "constant flux",
                measured(self.flux, self.flux_error, unit=self.light_curve.flux_unit),
            ),
            ("excess variance", measured(self.excess_variance, self.excess_variance_error)),
            ("fvar", measured(self.fvar, self.fvar_error)),
        ]


def variability(
    n_on: ArrayLike,
    n_off: ArrayLike,
    alpha: ArrayLike,
    exposure: ArrayLike,
    *,
    time: ArrayLike | None = None,
    cl: float | None = None,
    n: int = 2000,
    rng: Seed = None,
) -> Variability:
    r"""Test whether ON/OFF counts in time bins fit a constant flux.

    .. math:: \mathrm{TS} = \min_{F \ge 0} \sum_i W(n_{\mathrm{on},i}, n_{\mathrm{off},i},
              \alpha_i, F X_i)

    with :math:`W` being `wstat`. With few counts, toys replace the chi-square distribution.
    The excess variance is :math:`(S^2 - \overline{\sigma^2}) / \bar F^2` of the bins' fluxes.

    Parameters
    ----------
    n_on, n_off, alpha : array-like
        Counts in each time bin, and ON over OFF exposure.
    exposure : array-like
        :math:`X_i`, the signal counts per unit flux, such as effective area times live time.
        A bin in which it is 0 is left out.
    time : array-like, optional
        A time for each bin, for the light curve.
    cl : float, optional
        The level of the light curve's upper limits, 95 % by default.
    n, rng
        The number of toys, up to 1e9, and their seed, if any are needed.

    Returns
    -------
    Variability

    References
    ----------
    Vaughan et al. 2003, MNRAS 345, 1271.

    Examples
    --------
    >>> import gammalike as gl
    >>> found = gl.variability([40, 45, 90], [100, 100, 100], 0.1, exposure=1e12)
    >>> round(found.ts, 1), found.dof, round(found.significance, 1)
    (24.1, 2, 4.5)
    """
    n = toy_count(n)
    bins, unexposed = _read(n_on, n_off, alpha, exposure, time)
    counts = bins.n_on, bins.n_off, bins.alpha
    start = {"flux": (bins.n_on.sum() + 1) / bins.exposure.sum()}
    plain = fit(OnOff(*counts, bins.exposure, _constant, min_off=0), start)
    # The test needs every bin, but the mean flux would be biased by empty OFF bins.
    cost = OnOff(*counts, bins.exposure, _constant)
    mean = fit(cost, start) if cost.notes else plain
    notes = [f"for the constant flux only, {note}" for note in cost.notes]
    if len(unexposed):
        notes.append(f"bins without exposure are left out: {show(unexposed)}")

    ts = plain.fval
    dof = len(bins.time) - 1
    if chi2_holds(plain):
        log_p = ts_to_p(ts, dof, log=True)
        method = "chi-square distribution"
    else:
        experiment = Experiment(plain.objective, plain.point)
        toys = run([partial(_toys, experiment, mean.values[0])], experiment.chunk, n, rng, None)
        log_p, method = calibrated(toys, ts, notes)
    curve = _light_curve(bins, level(cl, None, 1).cl)
    errors = np.sqrt(bins.n_on + bins.alpha**2 * bins.n_off) / bins.exposure
    scatter = excess_variance(curve.flux, errors, notes)
    return Variability(
        ts=ts,
        dof=dof,
        method=method,
        flux=mean.values[0],
        flux_error=mean.errors[0],
        light_curve=curve,
        notes=tuple(notes),
        **two_sided(log_p),
        **scatter,
    )


def _constant(exposure: Array, flux: Annotated[float, 0:]) -> Array:
    return flux * exposure


def _read(n_on: Any, n_off: Any, alpha: Any, exposure: Any, time: Any) -> tuple[_Bins, Any]:
    """Return the checked bins that are unmasked and exposed, and the indices of unexposed ones."""
    checks.same_bins(n_on=n_on, n_off=n_off)
    shape = np.shape(checks.masked(n_on, "n_on", rule=None)[0])
    if len(shape) != 1:
        raise ValueError(f"n_on must have one count per time bin, but has shape {shape}")
    time = read_time(time, shape[0])
    exposure, keep = checks.masked(exposure, "exposure", checks.NON_NEGATIVE, checks.STANDARD)
    columns = {"exposure": checks.to_shape(exposure, "exposure", shape)}
    is_exposed = columns["exposure"] > 0
    for name, given, rule in (
        ("n_on", n_on, checks.NON_NEGATIVE),
        ("n_off", n_off, checks.NON_NEGATIVE),
        ("alpha", alpha, checks.POSITIVE),
        ("time", time, checks.FINITE),
    ):
        values, unmasked = checks.masked(given, name, rule=None)
        # Without exposure anything may stand here, such as an alpha of 0 / 0.
        values = np.where(is_exposed, checks.to_shape(values, name, shape), 1.0)
        columns[name] = checks.array(values, name, rule)
        keep = checks.keep_all(keep, unmasked)
    used = is_exposed if keep is None else is_exposed & keep
    if used.sum() < 2:
        raise ValueError(
            f"n_on must have at least 2 unmasked time bins with exposure, but has {used.sum()}"
        )
    bins = _Bins(**{name: column[used] for name, column in columns.items()})
    return bins, np.flatnonzero(~is_exposed)


def read_time(time: Any, size: int) -> Any:
    """Return times as plain or masked numbers, by default the indices of so many bins."""
    if time is None:
        return np.arange(size)
    if hasattr(time, "mjd"):
        return time.mjd
    if not checks.unit_of(time):
        return time
    matching(checks.unit_of(time), "time", _TIME_UNITS)
    return checks.output(*checks.masked(time, "time", None, str(checks.unit_of(time))))


def calibrated(done: Run, observed: float, notes: list[str]) -> tuple[float, str]:
    """Return ln p from toys, and the method's name."""
    ts = done.columns["ts"]
    fields = counted(ts, observed, sides=2)
    notes += done.notes
    if fields["failed"]:
        notes.append(failure_note(fields["failed"]))
    if reaches(ts, observed).sum() >= _ENOUGH or not np.nanvar(ts) > 0:
        return fields["log_p"], f"{len(ts)} toys"
    return _extrapolated(ts, observed), f"extrapolated from {len(ts)} toys"


def _extrapolated(ts: Array, observed: float) -> float:
    """Return ln p from a law shift + scale * chi2(dof) with the toys' mean and variance.

    The scale is at least 1, so the tail is never lighter than that of chi-square.
    """
    mean = np.nanmean(ts)
    variance = np.nanvar(ts)
    scale = max(1.0, variance / mean / 2)
    dof = variance / scale**2 / 2
    chi2 = max((observed - mean) / scale + dof, 0)
    # Fewer than _ENOUGH toys reached the data, so p is below what that many would give.
    highest = np.log((_ENOUGH + 1) / (len(ts) + 1))
    return float(min(ts_to_p(chi2, dof, log=True), highest))


def _toys(experiment: Experiment, flux: float, size: int, rng: np.random.Generator) -> Columns:
    """Keep the OFF counts and the total ON counts, which makes the test nearly exact."""
    cost = experiment.total[0]
    means = flux * cost.x + cost.alpha * _backgrounds(cost.n_off, cost.x / cost.alpha, size, rng)
    means += _LEAST_COUNTS * cost.x / cost.x.sum()
    n_on = rng.multinomial(round(cost.n_on.sum()), means / means.sum(axis=1, keepdims=True))
    toys = experiment.with_data([(n_on.astype(float), np.tile(cost.n_off, (size, 1)))])
    start = np.repeat(experiment.truth[:, None], size, axis=1)
    return {"ts": minimize(toys, start).sound_value}


def _backgrounds(n_off: Array, trend: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw each bin's true OFF mean given its counts.

    The prior is a gamma law about the trend, as wide as the counts' scatter beyond Poisson's. Too
    wide a prior makes the toys follow the OFF counts' noise and the test overstate, so that scatter
    is taken one standard error low.
    """
    mean = (n_off.sum() + 0.5) * trend / trend.sum()  # Jeffreys' prior on the total
    excess = (n_off - mean) ** 2 - n_off
    best = excess.sum() / (mean @ mean)
    spread = best - np.linalg.norm(excess - best * mean**2) / (mean @ mean)
    shape = 1 / max(spread, _LEAST_SCATTER)
    return rng.gamma(shape + n_off, 1 / (1 + shape / mean), (size, len(n_off)))


def _light_curve(bins: _Bins, cl: float) -> LightCurve:
    counts = Counting(bins.n_on, bins.n_off, bins.alpha, efficiency=bins.exposure)
    limit = counts.upper_limit(cl)
    ends = counts.interval(method="unbounded")
    significance = counts.significance()
    return LightCurve(
        time=bins.time,
        flux=ends.best,
        flux_errn=ends.best - ends.lower,
        flux_errp=ends.upper - ends.best,
        flux_limit=limit.value,
        significance=significance,
        is_limit=significance < DETECTED_SIGMA,
        cl=cl,
        method=limit.method,
    )


def excess_variance(flux: Array, errors: Array, notes: list[str]) -> dict[str, Any]:
    """Return the estimates of Vaughan et al. (2003), with their errors from the noise alone."""
    keys = "excess_variance", "excess_variance_error", "fvar", "fvar_error"
    if flux.mean() <= 0:
        notes.append("the mean flux is not positive, so there is no fractional variability")
        return dict.fromkeys(keys, np.nan)
    size = len(flux)
    noise = np.mean((errors / flux.mean()) ** 2)
    excess = np.var(flux / flux.mean(), ddof=1) - noise
    fvar = np.sqrt(max(excess, 0.0))
    error = np.sqrt(2 / size * noise**2 + 4 / size * noise * fvar**2)
    if excess <= 0:
        notes.append("the points scatter less than their errors, so fvar is 0")
    # Linear propagation diverges at fvar = 0, where the root of the error takes over.
    fvar_error = min(error / (2 * fvar + _LEAST_FVAR), np.sqrt(error))
    values = excess, error, fvar, fvar_error
    return dict(zip(keys, map(float, values), strict=True))
