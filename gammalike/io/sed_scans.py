"""The likelihood scans of a flux-point table, as the standard and as Gammapy write them."""

import numpy as np

from gammalike.io.flux_table import list_rows
from gammalike.io.sed_columns import Columns
from gammalike.numerics.arrays import Array

_FEWEST_POINTS = 3
_DETECTED_TS = 9  # above this, the likelihood is too steep near 0 to do without points of the scan
_NEAR = 0.05  # of the local spacing: a point that close to another would only amplify rounding
_SLACK = 2  # for a likelihood that is not quite convex
_ROUNDING = 0.01  # of a statistic


def read_scans(
    columns: Columns, sed_type: str, best: Array, notes: list[str]
) -> tuple[Array, Array]:
    """Return trial fluxes and the rise of -2 ln L, a row for each ``best`` flux, NaN-padded."""
    none = np.empty((columns.size, 0))
    if "dloglike_scan" in columns:
        statistic = -2 * columns.numbers("dloglike_scan", 2)
    elif "stat_scan" in columns:
        statistic = columns.numbers("stat_scan", 2)
    else:
        return none, none
    trials = _trial_fluxes(columns, sed_type, best)
    if trials is None:
        notes.append(
            f"the likelihood scans are not used, as there is no ref_{sed_type} to turn norm_scan "
            "into fluxes; Gammapy writes it with sed_type='likelihood'"
        )
        return none, none
    if trials.shape != statistic.shape:
        raise ValueError(f"a scan's fluxes have shape {trials.shape}, its values {statistic.shape}")

    # Gammapy's scan is coarse and starts at a norm of 0.2, but it gives two more points beside it.
    is_absolute = "dloglike_scan" not in columns
    if is_absolute and _is_upside_down(trials, statistic):
        notes.append(
            "stat_scan is 2 ln L, as Gammapy converts dloglike_scan, so its sign was changed"
        )
        statistic, is_absolute = -statistic, False
    at_best = columns.numbers("stat") if is_absolute else np.full(columns.size, np.nan)
    ts = columns.numbers("ts")
    at_zero = columns.numbers("stat_null") if "stat_null" in columns else at_best + ts
    scans = np.full((2, columns.size, trials.shape[1] + 2), np.nan)
    for row in range(columns.size):
        scan = _sorted(trials[row], statistic[row])
        if not _covers(scan, best[row], ts[row]):
            continue
        if _is_on_scale(scan, best[row], at_best[row]):
            scan = _with_point(_with_point(scan, 0.0, at_zero[row]), best[row], at_best[row])
        scans[:, row, : scan.shape[1]] = scan[0], scan[1] - scan[1].min()
    unused = np.isnan(scans[1]).all(axis=1) & np.isfinite(statistic).any(axis=1)
    if unused.any():
        notes.append(f"{list_rows(unused)}: the scan is too short or misses the best flux")
    return scans[0], scans[1]


def _trial_fluxes(columns: Columns, sed_type: str, best: Array) -> Array | None:
    if f"{sed_type}_scan" in columns:
        return columns.flux(f"{sed_type}_scan", sed_type, 2)
    if "norm_scan" not in columns:
        raise ValueError(f"it has a likelihood scan, but neither norm_scan nor {sed_type}_scan")
    reference = columns.reference(sed_type)
    if np.isnan(reference).all():
        if "norm" not in columns:
            return None
        norm = columns.numbers("norm")
        reference = best / np.where(norm == 0, np.nan, norm)
    return columns.numbers("norm_scan", 2) * reference[:, None]


def _sorted(trials: Array, statistic: Array) -> Array:
    """Return the distinct points that are known, as two rows in the order of the flux."""
    known = np.array([trials, statistic])[:, np.isfinite(trials + statistic)]
    return known[:, np.unique(known[0], return_index=True)[1]]


def _is_upside_down(trials: Array, statistic: Array) -> bool:
    """Whether every scan lies above the line between its ends, and not below as -2 ln L does."""
    scans = [scan for scan in map(_sorted, trials, statistic) if scan.shape[1] >= _FEWEST_POINTS]
    bulges = [np.mean(y - np.interp(x, x[[0, -1]], y[[0, -1]])) for x, y in scans]
    return bool(scans) and min(bulges) > -_ROUNDING and max(bulges) > _ROUNDING


def _covers(scan: Array, best: float, ts: float) -> bool:
    """Whether a scan shows the likelihood about its best flux."""
    if scan.shape[1] < _FEWEST_POINTS:
        return False
    is_below = 0 < best < scan[0, 0] and ts > _DETECTED_TS
    return not (is_below or best >= scan[0, -1])


def _is_on_scale(scan: Array, best: float, at_best: float) -> bool:
    """Whether the statistic at the best flux counts from the same zero as the scan.

    A convex curve falls to its minimum no faster than it falls beside the scan's lowest point.
    """
    trials, statistic = scan
    lowest = int(statistic.argmin())
    slopes = np.abs(np.diff(statistic) / np.diff(trials))[max(lowest - 1, 0) : lowest + 1]
    deepest = _SLACK * slopes.max() * abs(trials[lowest] - best)
    return bool(-_ROUNDING <= statistic[lowest] - at_best <= deepest + _ROUNDING)


def _with_point(scan: Array, flux: float, statistic: float) -> Array:
    """Return the scan with one more point, unless that is negative or lies next to another."""
    if not (flux >= 0 and np.isfinite(statistic)):
        return scan
    nearest, second = np.sort(np.abs(scan[0] - flux))[:2]
    if nearest <= _NEAR * second:
        return scan
    return _sorted(np.r_[scan[0], flux], np.r_[scan[1], statistic])
