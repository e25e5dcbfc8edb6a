"""Times and phases that would pass for a pulse: rounded too coarsely, or in the wrong unit."""

import numpy as np

from gammalike.numerics.arrays import Array

_COARSEST_STEP = 0.45  # in turns of the highest harmonic; at 1/2 it meets its own alias
_FEWEST_VALUES = 8  # distinct ones; fewer may be round by chance or by design
_SAMPLE = 64  # distinct values at each end, as the step of floating-point numbers varies
_NOISE = 8  # in units of the last place, which a shift and a change of unit may have added
_HIDDEN_NOISES = np.array([0, 1e-8, 1e-6, 1e-4])  # in gaps; of an origin that was taken off
_MOST_VALUES = 10_000  # are looked at, from each end of the list
_OFF_LATTICE = 0.01  # in steps; by chance, 8 values come this close once in 1e10

_ANGLES = {"radians": 2 * np.pi, "degrees": 360.0}
_OUTERMOST = 6  # events, whose spacing tells how far short of a range's end they may fall
_SPACINGS = 3  # uniform angles fall shorter than this many times their extent once in 1000
_LEAST_FILLED = 0.6  # of the range, however few the events
_BREAK = 4  # times the extent of the events around a gap; by chance, 1 gap in 2e8 is so long
_OVERSHOOT = 1e-6  # of the range, by rounding to single precision


def refuse_angles(phases: Array, name: str) -> None:
    """Raise if phases fill the range of an angle, counted from 0 or centred on it."""
    if np.ptp(phases) < _LEAST_FILLED * min(_ANGLES.values()):
        return
    for unit, full in _ANGLES.items():
        if _fills(phases / full) or _fills(phases / full + 0.5):
            raise ValueError(
                f"{name} must be in turns, but their range of {phases.min():.4g} to "
                f"{phases.max():.4g} looks like {unit}; divide by {full:.7g}, "
                f"or if they are turns pass {name} % 1"
            )


def _fills(shares: Array) -> bool:
    """Whether values lie between 0 and 1, and come as close to both as their spacing suggests."""
    if shares.min() < -_OVERSHOOT or shares.max() > 1 + _OVERSHOOT:
        return False
    distinct = np.unique(shares)
    lowest = distinct[:_OUTERMOST]
    highest = distinct[-_OUTERMOST:]
    reaches_0 = lowest[0] <= _SPACINGS * np.ptp(lowest)
    reaches_1 = 1 - highest[-1] <= _SPACINGS * np.ptp(highest)
    is_filled = reaches_0 and reaches_1 and np.ptp(distinct) > _LEAST_FILLED
    return bool(is_filled and not _has_breaks(distinct))


def _has_breaks(distinct: Array) -> bool:
    """Whether sorted values stop and resume abruptly, as times do between observations."""
    if len(distinct) <= 2 * _OUTERMOST:
        return False
    gaps = np.diff(distinct)
    extents = distinct[_OUTERMOST:] - distinct[:-_OUTERMOST]
    around = extents[: -_OUTERMOST - 1] + extents[_OUTERMOST + 1 :]
    return bool(np.sum(gaps[_OUTERMOST:-_OUTERMOST] > _BREAK * around) > 2)


def refuse_coarse_times(times: Array, highest: float) -> None:
    """Raise if times are rounded too coarsely for the highest harmonic of any frequency."""
    step = rounding_step(times)
    if step * highest > _COARSEST_STEP:
        raise ValueError(
            f"times are rounded to steps of {step:.3g}, which allows frequencies times harmonics "
            f"up to {_COARSEST_STEP / step:.3g}, not {highest:.3g}; lower those, or use the "
            "unrounded times (single precision and whole numbers lose digits for good)"
        )


def refuse_coarse_phases(phases: Array, harmonics: int) -> None:
    """Raise if phases lie on a lattice on which a harmonic is constant, or repeats another."""
    step = rounding_step(phases)
    if not step:
        return
    turns_per_step = step * np.arange(1, 2 * harmonics + 1)
    whole = np.maximum(turns_per_step.round(), 1)
    # Over all the lattice's points, such a wave slips by less than a turn.
    slip = np.abs(turns_per_step - whole) * np.ptp(phases) / step
    if np.any(slip < 0.5):
        raise ValueError(
            f"phases are rounded to steps of {step:.3g} turns, which is too coarse for "
            f"harmonics={harmonics}; lower that, or compute them from unrounded times in "
            "double precision"
        )


def rounding_step(values: Array) -> float:
    """Return the step of the coarsest lattice that the values keep to, or 0 if they are too few."""
    distinct = np.unique(np.r_[values[:_MOST_VALUES], values[-_MOST_VALUES:]])
    last_place = float(np.spacing(np.abs(distinct).max()))
    if len(distinct) < _FEWEST_VALUES:
        is_repetitive = len(distinct) > 2 and len(values) >= _FEWEST_VALUES * len(distinct)
        if not is_repetitive:
            return 0.0
    with np.errstate(over="ignore"):
        single = distinct.astype(np.float32)
    steps = [last_place]
    if np.array_equal(single, distinct):
        steps.append(float(np.spacing(np.abs(single).max())))
    for end in (distinct[:_SAMPLE], distinct[-_SAMPLE:]):
        gaps = np.diff(end)
        noises = np.unique(np.maximum(_NOISE * last_place, _HIDDEN_NOISES * np.median(gaps)))
        steps += [_common_step(gaps, noise) for noise in noises]
    return max(steps)


def _common_step(gaps: Array, noise: float) -> float:
    """Return the greatest common divisor of noisy gaps by Euclid's method, or 0."""
    gaps = np.sort(gaps)
    # The gaps' differences are multiples of it too, and much smaller.
    multiples = np.sort(np.r_[gaps, np.diff(gaps)])
    multiples = multiples[multiples > 2 * noise]
    if not len(multiples):
        return 0.0
    step = multiples[0]
    error = noise
    for multiple in multiples:
        while True:
            count = round(multiple / step)
            remainder = abs(multiple - count * step)
            tolerance = noise + count * error
            if tolerance > _OFF_LATTICE * step:
                return 0.0
            if remainder <= tolerance:
                break
            multiple = step
            step = remainder
            error = tolerance
        step = multiple / count
        error = noise / count
    return float(step)
