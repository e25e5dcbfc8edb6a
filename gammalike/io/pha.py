"""The counts in an OGIP spectrum file (memo OGIP/92-007), and their probability law."""

from typing import Any, NamedTuple

import numpy as np

from gammalike.inputs import checks
from gammalike.io.fits import Extension, Indices, Link, named, only, parse_unit
from gammalike.numerics.arrays import Array, Mask

# Files round their numbers, mostly to single precision, so equal ones may differ by this much.
_COUNTS_RTOL = 1e-5
_COUNTS_ATOL = 1e-3
_ERROR_RTOL = 1e-3

_DUBIOUS = 2  # the QUALITY that grouping tools give to channels left over from the last group
_CONTINUES_GROUP = -1
_TIME_UNITS = {"cy": "100 yr", "sec": "s", "seconds": "s", "days": "d"}  # that astropy lacks
_SIDES = {"BACKGROUND_UP": "BACKSCUP", "BACKGROUND_DOWN": "BACKSCDN"}


class Channels(NamedTuple):
    """A source or background spectrum, in the file's order."""

    number: Indices
    counts: Array
    error: Array | None
    """The Gaussian error of the counts, or None if they are Poisson."""
    good: Mask
    exposure: float
    areascal: Array
    acceptance: Array
    """``EXPOSURE * BACKSCAL * AREASCAL``."""
    backscal: Array | None
    """None if the file states none, and 1 was taken."""
    notes: tuple[str, ...] = ()
    times: Any = 1.0
    """The exposure of each channel."""


def spectrum_table(tables: list[Extension], link: Link, *, background: bool = False) -> Extension:
    """Return the spectrum that a link picks. A file may hold both source and background."""
    spectra = named(tables, "SPECTRUM")
    wanted = [table for table in spectra if is_background(table) == background]
    table = only(wanted or spectra)
    return table.picked(link, counts_column(table), "spectra")


def spectra_in(table: Extension) -> int:
    """Return the number of spectra, which is 1 unless the table is of type II."""
    whole = Extension(table.hdu)
    return len(whole) if whole.holds_arrays(counts_column(whole)) else 1


def is_background(table: Extension) -> bool:
    """Whether a spectrum is labelled as a background."""
    return table.word("HDUCLAS2") == "BKG"


def counts_column(table: Extension) -> str:
    """Return the name of the column that holds the data."""
    return "RATE" if "RATE" in table.columns and "COUNTS" not in table.columns else "COUNTS"


def read_source(table: Extension) -> Channels:
    """Return raw counts, or net counts with Gaussian errors, and refuse anything else."""
    remedy = "but it has no Gaussian errors (STAT_ERR); use the total spectrum with its background"
    found = _read(table)
    is_net = table.word("HDUCLAS2") == "NET"
    is_uncounted = np.any(found.counts < 0) or (
        _is_fractional(found) and _has_own_errors(table, found)
    )
    error = _stated_error(table, found)
    if error.any() and (is_net or (is_uncounted and _denies_poisson(table))):
        # These are fitted in their groups, so channels that fill none stay out.
        good = found.good & (table.field("QUALITY", 0) == 0)
        return found._replace(error=error, good=good, notes=())
    if is_net:
        raise ValueError(f"it is background-subtracted (HDUCLAS2 = NET), {remedy}")
    if np.any(found.counts < 0):
        raise ValueError(f"it has negative counts, as if background-subtracted, {remedy}")
    if _is_fractional(found) and _has_own_errors(table, found):
        raise ValueError(
            "it has fractional counts with errors of their own, as if background-subtracted, "
            "but its POISSERR is true; correct that, or use the total spectrum"
        )
    return _as_poisson(table, found, "source")


def read_background(table: Extension) -> Channels:
    """Return OFF counts, or an estimate with Gaussian errors.

    ``POISSERR`` alone does not tell, as some missions set it false beside errors of sqrt(N).
    """
    found = _read(table)
    is_estimate = _is_fractional(found) and _denies_poisson(table)
    if not is_estimate and not _has_own_errors(table, found):
        return _as_poisson(table, found, "background")
    error = np.hypot(_stated_error(table, found), _systematic(table, found) * found.counts)
    return found._replace(error=error)


def read_sides(table: Extension, source: Channels) -> Channels | None:
    """Return the OFF counts that a grating spectrum holds for the strips beside the source."""
    sides = {column: scale for column, scale in _SIDES.items() if column in table.columns}
    if not sides:
        return None
    counts = sum(_in_good(table, column, source.good) for column in sides)
    backscal = sum(_in_good(table, scale, source.good, None, 1.0) for scale in sides.values())
    acceptance = source.exposure * source.areascal * backscal
    checks.require((acceptance > 0) | ~source.good, "BACKSCUP + BACKSCDN", "positive", backscal)
    return source._replace(counts=np.asarray(counts), acceptance=acceptance, notes=())


def _read(table: Extension) -> Channels:
    good, notes = _quality(table)
    exposure = checks.scalar(table.field("EXPOSURE").max(), "EXPOSURE", checks.POSITIVE)
    times = _in_good(table, "EXPOSURE", good, None, exposure)
    column = counts_column(table)
    values = table.field(column)
    values = np.where(good | (values >= 0), values, 0)  # bad channels may hold anything
    counts = checks.array(values, column) * (times if column == "RATE" else 1)

    areascal = _in_good(table, "AREASCAL", good, 1.0, 1.0) * (times / exposure)
    backscal = _in_good(table, "BACKSCAL", good, 1.0, 1.0)
    acceptance = exposure * backscal * areascal
    checks.require((acceptance > 0) | (counts == 0), "BACKSCAL * AREASCAL", "positive", acceptance)
    is_numbered = "CHANNEL" in table.columns
    return Channels(
        number=table.field("CHANNEL").astype(int) if is_numbered else np.arange(len(table)) + 1,
        counts=counts,
        error=None,
        good=good & (acceptance > 0),
        exposure=exposure,
        areascal=areascal,
        acceptance=acceptance,
        backscal=None if table.value("BACKSCAL") is None else backscal,
        notes=notes,
        times=times,
    )


def _quality(table: Extension) -> tuple[Mask, tuple[str, ...]]:
    """Return the good channels.

    Those that only failed to fill a group are good: to drop them would select on their counts.
    """
    quality = checks.array(table.field("QUALITY", 0), "QUALITY")
    is_grouped = np.any(table.field("GROUPING", 0) == _CONTINUES_GROUP)
    # They come last, or before bad channels. Others have been marked for some other reason.
    others = np.flatnonzero(quality != _DUBIOUS)
    following = np.r_[quality[others], 1][np.searchsorted(others, np.arange(len(quality)))]
    left_over = (quality == _DUBIOUS) & is_grouped & (following != 0)
    note = (
        f"{left_over.sum()} channels that grouping left over (QUALITY 2) are used, "
        "as the grouping is not"
    )
    return (quality == 0) | left_over, (note,) if left_over.any() else ()


def groups_of(table: Extension) -> tuple[Indices, Array]:
    """Return the number of each channel's group, and its fractional systematic error."""
    labels = np.cumsum(table.field("GROUPING", 0) != _CONTINUES_GROUP)
    return labels, _in_good(table, "SYS_ERR", _quality(table)[0], 0.0)


def _in_good(
    table: Extension, name: str, good: Mask, default: Any = None, fill: float = 0
) -> Array:
    """Return a non-negative field, with ``fill`` in the bad channels."""
    values = np.where(good, table.field(name, default), fill)
    return checks.array(values, name, checks.NON_NEGATIVE)


def _is_whole(counts: Array) -> Mask:
    return np.asarray(np.isclose(counts, counts.round(), rtol=_COUNTS_RTOL, atol=_COUNTS_ATOL))


def _is_fractional(found: Channels) -> bool:
    return not _is_whole(found.counts)[found.good].all()


def _denies_poisson(table: Extension) -> bool:
    """Whether ``POISSERR`` is false, or is missing beside a column of errors."""
    if table.value("POISSERR") is None:
        return "STAT_ERR" in table.columns
    return table.word("POISSERR") not in ("TRUE", "T")


def _stated_error(table: Extension, found: Channels) -> Array:
    """Return ``STAT_ERR`` in counts."""
    error = _in_good(table, "STAT_ERR", found.good, 0.0)
    return error * (found.times if counts_column(table) == "RATE" else 1)


def _systematic(table: Extension, found: Channels) -> Array:
    """Return ``SYS_ERR``, which is a fraction of the counts."""
    return _in_good(table, "SYS_ERR", found.good, 0.0)


def _has_own_errors(table: Extension, found: Channels) -> bool:
    """Whether errors are given that are neither sqrt(N) nor Gehrels' 1 + sqrt(N + 0.75).

    Beside fractional counts they outweigh a true ``POISSERR``, which a tool may have left behind.
    """
    if not (_denies_poisson(table) or _is_fractional(found)):
        return False
    error = _stated_error(table, found)
    counts = np.abs(found.counts)
    is_root = np.isclose(error, np.sqrt(counts), rtol=_ERROR_RTOL)
    is_gehrels = np.isclose(error, 1 + np.sqrt(counts + 0.75), rtol=_ERROR_RTOL)
    # For no counts, every program makes up another error.
    is_poisson = is_root | is_gehrels | (counts == 0) | ~found.good
    return bool(error.any() and not is_poisson.all())


def _as_poisson(table: Extension, found: Channels, role: str) -> Channels:
    """Round counts that were stored as rates, and say which errors are not used."""
    counts = checks.array(found.counts, counts_column(table), checks.NON_NEGATIVE)
    if counts_column(table) == "RATE":
        is_whole = _is_whole(counts) | ~found.good
        checks.require(is_whole, "RATE * EXPOSURE", "whole counts to be Poisson", counts)
        counts = counts.round()
    unused = {
        "STAT_ERR": _has_own_errors(table, found),
        "SYS_ERR": np.any(table.field("SYS_ERR", 0) > 0),
    }
    notes = [
        f"the {role}'s {name} is not used, as its counts are taken to be Poisson"
        for name, is_given in unused.items()
        if is_given
    ]
    if _is_fractional(found):
        notes.append(f"the {role}'s counts are fractional, but are taken to be Poisson")
    return found._replace(counts=counts, notes=(*found.notes, *notes))


def read_times(table: Extension, tables: list[Extension]) -> dict[str, Any]:
    """Return the `Spectrum` fields of the times, from the spectrum or else its good intervals."""
    start, stop = _own_times(table)
    clock = table
    if start is None or stop is None or _reference(table) is None:
        intervals = [t for t in tables if {"START", "STOP"} <= set(t.columns) and len(t)]
        if not intervals or table.row is not None:  # they would span all rows of a type II file
            return {}
        clock = intervals[0]
        start, stop = clock.field("START").min(), clock.field("STOP").max()
    reference = _reference(clock)
    if reference is None:
        return {}
    elapsed = np.array([start, stop], float) + _offset(clock)
    start, stop = reference + elapsed * _days_per_unit(clock)
    time_scale = clock.word("TIMESYS") if clock.value("TIMESYS") else None
    return {"start": float(start), "stop": float(stop), "time_scale": time_scale}


def _offset(table: Extension) -> float:
    """Return what is added to the times, under any of its names."""
    for names in (["TIMEZERO"], ["TIMEZERI", "TIMEZERF"], ["TIMEOFFS"]):
        if any(given := [table.value(name) or 0 for name in names]):
            return float(sum(map(float, given)))
    return 0.0


def _days_per_unit(table: Extension) -> float:
    written = table.word("TIMEUNIT").lower() if table.value("TIMEUNIT") else "s"
    try:
        return float(parse_unit(_TIME_UNITS.get(written, written)).to("d"))
    except ValueError:
        raise ValueError(f"its TIMEUNIT, {written!r}, is no unit of time") from None


def _own_times(table: Extension) -> tuple[Any, Any]:
    """Return the start and the stop on the mission's clock; either may be None."""
    columns = table.columns if table.row is not None else []
    if "TIME" in columns and "ENDTIME" in columns:
        start, stop = table.value("TIME"), table.value("ENDTIME")
    elif "TSTART" in columns and "TELAPSE" in columns:
        start = table.value("TSTART")
        stop = start + table.value("TELAPSE")
    else:
        return table.value("TSTART"), table.value("TSTOP")
    # The rows of a burst may count from its trigger, which is years after the clock's start.
    trigger = table.value("TRIGTIME") or 0
    offset = trigger if abs(start) < trigger / 2 else 0
    return start + offset, stop + offset


def _reference(table: Extension) -> float | None:
    """Return the MJD at which the mission's clock starts."""
    if table.value("MJDREFI") is not None:
        return float(table.value("MJDREFI")) + float(table.value("MJDREFF") or 0)
    return None if table.value("MJDREF") is None else float(table.value("MJDREF"))
