"""A search for a periodicity in event times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.timing.frames import refuse_frames
from gammalike.astro.timing.peaks import Peak, Search
from gammalike.astro.timing.periodogram import TOY_EVENTS
from gammalike.astro.timing.pulsation import kept_events
from gammalike.astro.timing.window import Window
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.inputs.rounding import refuse_coarse_times, rounding_step
from gammalike.numerics.arrays import Array
from gammalike.numerics.fourier import FREQUENCIES_PER_BLOCK, is_even
from gammalike.printing import Rows, beside
from gammalike.results import Test, result, two_sided
from gammalike.stats.significance import p_to_sigma, ts_to_p
from gammalike.stats.trials import effective_trials
from gammalike.toys.engine.ratio import reaches
from gammalike.toys.null import counted
from gammalike.toys.runs import Columns, run, toy_count

_OVERSAMPLING = 5  # trials per peak width; a peak half-way between two loses 3 % of its power
_TOYS_PER_CHUNK = 10
_PLAIN = 25  # toys beyond the data, for each 1000 asked for; they give the p-value to a fifth
_ENOUGH = 10  # toys beyond the data, which give the p-value to a third
_CHANCE = 0.003  # a p-value above which a peak, or a part of its power, is taken for noise
_MOST_FREQUENCIES = 2e7  # times harmonics^2; their whitening matrices then take 640 MB

# The measured seconds of one core, for each harmonic.
_MOST_SECONDS = 3600
_PER_FREQUENCY = 1e-7
_PER_EVENT = 5e-7  # in each block of an even grid
_PER_WAVE = 4e-8  # one event at one frequency of an uneven grid
_PER_TOY = 2e-4


@result
class FrequencySearch(Test):
    """The result of `frequency_search`.

    Attributes
    ----------
    frequency, z2 : float
        The most significant peak, and its power above the aperiodic light curve.
    blocks : int
        The number of pieces in that light curve, which is 0 for a steady source.
    z2_left : float
        What is left of the power beside flicker or dead time. The significances rest on this.
    local_significance : float
        The peak's two-sided significance without trials.
    p_value, significance, trials, method
        The same with trials, their effective number, and how that was found.
    frequencies, power : array
        The periodogram above the aperiodic light curve.
    """

    frequency: float
    z2: float
    blocks: int
    z2_left: float
    local_significance: float
    trials: float
    method: str
    frequencies: Array
    power: Array

    @property
    def _spacing(self) -> float:
        return float(np.ptp(self.frequencies)) / len(self.frequencies)

    def _title(self) -> str:
        return f"Search of {len(self.frequencies)} frequencies ({self.method})"

    def _rows(self) -> Rows:
        return [
            ("frequency", beside(self.frequency, self.frequency + self._spacing)),
            ("Z^2", self.z2),
            ("segments of the light curve", self.blocks),
            ("Z^2 corrected for red noise", self.z2_left),
            ("local significance", f"{self.local_significance:z.2f} sigma"),
            ("effective trials", f"{self.trials:.3g}"),
            *super()._rows(),
        ]


def frequency_search(
    times: ArrayLike,
    frequencies: ArrayLike,
    gti: ArrayLike,
    *,
    harmonics: int = 1,
    weights: ArrayLike | None = None,
    acceptance: ArrayLike = 1.0,
    n: int = 1000,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> FrequencySearch:
    r"""Search event times for a period, allowing for gaps, flares, drifts and the trials.

    The power is :math:`Z^2 = d^T C^{-1} d`. Here :math:`d` holds the sums of the harmonics'
    cosines and sines less their means, and :math:`C` is their covariance, both for the source's own
    aperiodic light curve in the good time intervals. For a steady source without gaps, and at high
    frequency, this is `z2_test`. A peak then keeps only the power that stands out from the noise at
    neighbouring frequencies, and from any further scatter of the counts. The p-value comes from
    toys of that light curve, which stop once 25 have reached the data, or n / 40 if that is more.
    Beyond their reach it is an upper bound, from the number of frequencies or of upcrossings.

    Parameters
    ----------
    times : array-like
        Barycentred arrival times. An astropy Time counts in seconds.
    frequencies : array-like
        ``(low, high)`` for five trials per peak width, or three or more trial values, in the
        inverse unit of the times. An even grid is much the quickest.
    gti : array-like
        Pairs (start, stop) of the good time intervals, or one pair for an unbroken observation.
    harmonics : int
        How many harmonics to sum.
    weights : array-like, optional
        A weight for each event.
    acceptance : array-like
        The relative event rate of a steady source in each interval.
    n, rng, n_jobs
        As for `gammalike.toys.null_distribution`.

    Returns
    -------
    FrequencySearch

    Raises
    ------
    ValueError
        If the times are rounded to more than 0.45 of a cycle of the highest harmonic, or if
        the peak is the rate of their frames.

        If frequencies times ``harmonics**2`` is above 2e7, or the search would take over about an
        hour of one core, for the data or for all ``n`` toys.

    Examples
    --------
    >>> import numpy as np
    >>> import gammalike as gl
    >>> rng = np.random.default_rng(1)
    >>> times = rng.uniform(0, 100, 2000)
    >>> times = times[rng.random(2000) < 0.5 + 0.3 * np.sin(2 * np.pi * 3.7 * times)]
    >>> found = gl.frequency_search(times, (1, 5), gti=(0, 100), rng=1)
    >>> round(found.frequency, 2), found.significance > 5
    (3.7, True)
    """
    times, gti = _in_one_unit(times, gti, frequencies)
    times, weights = kept_events(times, "times", weights, "s")
    harmonics = checks.integer(harmonics, "harmonics")
    n = toy_count(n)
    steady = Window.read(gti, acceptance)
    grid = _trial_frequencies(frequencies, steady, harmonics, len(times), n)
    refuse_coarse_times(times, harmonics * grid[-1])
    checks.require(steady.holds(times), "times", "inside gti", times)

    step = rounding_step(times)
    search = Search(times - steady.middle, weights, steady.centred(), grid, harmonics, step)
    peak = search.best_peak()
    periodogram = search.periodogram(peak.blocks)
    power = search.power(peak.blocks)
    z2 = peak.power_left
    log_local = periodogram.log_local(z2)

    log_p = periodogram.log_bound(z2, log_local)
    method = "upper bound on the trials"
    notes: tuple[str, ...] = ()
    if log_p > -np.log(n):  # otherwise not one toy is expected to reach the data
        done = run([periodogram], _TOYS_PER_CHUNK, n, rng, n_jobs, _until_plain(z2, n))
        toys = done.columns["z2"]
        notes = done.notes
        # If the bound promises enough toys and there are fewer, it is loose and they are better.
        if reaches(toys, z2).sum() >= _ENOUGH or log_p > np.log(_ENOUGH / len(toys)):
            log_p = counted(toys, z2, sides=2)["log_p"]
            method = f"{len(toys)} toys"
    place = peak.place
    if log_p < np.log(_CHANCE):
        refuse_frames(times, grid[peak.place] * np.arange(1, harmonics + 1))
        place = _fundamental(search, peak, power, steady.span)
    if place != peak.place:
        notes += (
            f"the significance is that of a subharmonic at {grid[peak.place]:.10g}, which adds "
            "only noise to this peak",
        )
    return FrequencySearch(
        frequency=float(grid[place]),
        z2=float(power[place]),
        z2_left=z2,
        blocks=len(peak.blocks.firsts),
        local_significance=p_to_sigma(log_local, 2, log=True),
        trials=effective_trials(log_local, log_p),
        method=method,
        frequencies=grid,
        power=power,
        notes=notes,
        **two_sided(log_p),
    )


def _until_plain(z2: float, n: int) -> Callable[[Columns], bool]:
    """Return the stopping rule of Besag and Clifford: a fixed number of toys beyond the data."""
    beyond = 0

    def is_enough(toys: Columns) -> bool:
        nonlocal beyond
        beyond += int(reaches(toys["z2"], z2).sum())
        return beyond >= max(_PLAIN, _PLAIN * n / 1000)

    return is_enough


def _fundamental(search: Search, peak: Peak, power: Array, span: float) -> int:
    """Return the highest multiple of a peak's frequency whose harmonics hold all but its noise.

    A sinusoid is also the m-th harmonic of an m-th of its frequency, so it peaks as high there.
    """
    harmonics, grid = search.harmonics, search.grid
    for multiple in range(harmonics, 1, -1):
        near = np.flatnonzero(np.abs(grid - multiple * grid[peak.place]) * span < 1)
        others = max(power[peak.place] - search.power_of_every(multiple, peak), 0.0)
        if len(near) and ts_to_p(others, 2 * (harmonics - harmonics // multiple)) > _CHANCE:
            return int(near[power[near].argmax()])
    return peak.place


def _in_one_unit(times: Any, gti: Any, frequencies: Any) -> tuple[Any, Any]:
    """Turn astropy's Time into seconds, and refuse a plain number whose unit is unclear."""
    if hasattr(times, "jd") or hasattr(gti, "jd"):
        if not (hasattr(times, "jd") and hasattr(gti, "jd")):
            raise TypeError("times and gti must both be astropy Time, or neither")
        origin = gti.min()
        times = (times - origin).to("s")
        gti = (gti - origin).to("s")
    units = [checks.unit_of(given) for given in (times, gti, frequencies)]
    if None in units and any(unit is not None and unit not in ("s", "Hz") for unit in units):
        raise ValueError(
            "give times, gti and frequencies all as quantities, or all as plain numbers"
        )
    return times, gti


def _trial_frequencies(
    frequencies: Any, window: Window, harmonics: int, events: int, n: int
) -> Array:
    """Return the sorted grid, having refused an excessive search before laying it out."""
    given = checks.array(frequencies, "frequencies", checks.POSITIVE, "Hz")
    listed = given.ndim == 1 and given.size > 2
    grid = np.unique(given) if listed and given.size <= _MOST_FREQUENCIES else given
    size = float(grid.size)
    is_range = not listed or size <= 2
    if is_range:
        grid = checks.edges(grid, "frequencies")
        size = np.ptp(grid) * window.span * harmonics * _OVERSAMPLING + 2
    if size * harmonics**2 > _MOST_FREQUENCIES:
        raise ValueError(
            f"frequencies needs {size:.2g} trials, but with harmonics={harmonics} the limit is "
            f"{_MOST_FREQUENCIES / harmonics**2:.2g}; narrow it, lower harmonics, "
            "or check the units"
        )
    _refuse_hours(size, window, harmonics, events, n, even=True)
    if is_range:
        grid = np.linspace(grid[0], grid[1], round(size))
    if not is_even(harmonics * grid, window.span / 2):
        _refuse_hours(size, window, harmonics, events, n, even=False)
    return grid


def _refuse_hours(
    size: float, window: Window, harmonics: int, events: int, n: int, *, even: bool
) -> None:
    """Raise if the data or all the toys need more than `_MOST_SECONDS`."""
    per_event = _PER_EVENT * np.ceil(size / FREQUENCIES_PER_BLOCK) if even else _PER_WAVE * size
    remedy = "narrow frequencies" if even else "narrow frequencies or space them evenly"
    # The window's transform takes both ends of each interval, at twice as many harmonics.
    intervals = len(window.start)
    if harmonics * per_event * (events + 4 * intervals) > _MOST_SECONDS:
        raise ValueError(
            f"frequencies has {size:.2g} trials, which would take hours for {events} events in "
            f"{intervals} intervals; {remedy}"
        )
    per_toy = harmonics * (per_event * min(events, TOY_EVENTS) + _PER_FREQUENCY * size) + _PER_TOY
    if n * per_toy > _MOST_SECONDS:
        raise ValueError(
            f"n = {n} toys of {size:.2g} frequencies would take hours; {remedy}, or lower n to "
            f"{int(_MOST_SECONDS / per_toy)} or less (beyond the toys, a bound gives the p-value)"
        )
