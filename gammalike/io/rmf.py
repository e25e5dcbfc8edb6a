"""OGIP response files (memo CAL/GEN/92-002): the matrix and the effective area."""

import operator
import re
from functools import reduce
from typing import Any

import numpy as np
import scipy

from gammalike.inputs import checks
from gammalike.instrument.response import Response
from gammalike.io.fits import Extension, Indices, Link, blaming, named, only, opened
from gammalike.io.pha import Channels
from gammalike.numerics.arrays import Array, Mask
from gammalike.numerics.matrices import Matrix, compact, scaled_rows
from gammalike.stats.kernels import TINY

# Files round their numbers, mostly to single precision, so equal ones may differ by this much.
_EDGE_RTOL = 1e-6
_EDGE_SHARE_OF_BIN = 0.01
_ARF_EDGE_RTOL = 1e-4

_MAX_REDISTRIBUTED = 1.5
"""Rows that only redistribute sum to at most about 1. A larger sum than this is an area."""


def read_response(
    rmf: Link, arf: Link | None, source: Channels, unit: str
) -> tuple[Response, Indices, tuple[str, ...]]:
    """Return the response, the spectrum's rows in the order of its energies, and notes."""
    notes: list[str] = []
    with opened(rmf.path) as tables:
        bounds = only(named(tables, "EBOUNDS"))
        columns = _columns(source.number, bounds.field("CHANNEL").astype(int))
        edges, rows = _channel_edges(bounds, columns, source.good, unit)
        parts = []
        for table in _matrices(tables, rmf, notes):
            matrix = _read_matrix(table, bounds, notes)
            _require_one_area(table, matrix, arf)
            true_edges, order = _edges(table, "ENERG_LO", "ENERG_HI", unit)
            if not np.array_equal(order, np.arange(matrix.shape[0])):
                matrix = matrix[order]
            if not np.array_equal(columns[rows], np.arange(matrix.shape[1])):
                matrix = matrix[:, columns[rows]]
            matrix.data *= source.areascal[rows][matrix.indices]
            factor = table.unit_factor("MATRIX", "cm2", "cm2") if arf is None else 1.0
            parts.append(Response(edges, factor, true_edges=true_edges, migration=compact(matrix)))
            del matrix  # which may be large
        total = reduce(operator.add, parts)
    migration: Matrix = total.migration
    true_edges, area = total.true_edges, total.exposure
    if arf is None:
        sums = abs(migration).sum(axis=1)
        area, migration = area * sums, scaled_rows(migration, 1 / np.maximum(sums, TINY))
    else:
        area = area * _read_area(arf, true_edges, unit)
    if true_edges[0] <= 0:  # a power law has no integral from 0
        true_edges, area, migration = true_edges[1:], area[1:], migration[1:]
    del parts, total
    with blaming(rmf.path):
        response = Response(
            edges, area * source.exposure, true_edges=true_edges, migration=migration
        )
    return response, rows, tuple(notes)


def _matrices(tables: list[Extension], rmf: Link, notes: list[str]) -> list[Extension]:
    """Return the matrices that add up. Those of different times are alternatives instead."""
    matrices = named(tables, "MATRIX", "SPECRESP MATRIX", "RSP_MATRIX")
    versions = {table.value("EXTVER") for table in matrices}
    times = {(table.value("TSTART"), table.value("RSP_NUM")) for table in matrices}
    add_up = len(matrices) > 1 and len(versions) == len(matrices) and len(times) == 1
    if add_up and rmf.number is None:
        notes.append(f"the {len(matrices)} matrices of {rmf.path.name} are added")
        return matrices
    if add_up:
        notes.append(f"only one of the {len(matrices)} matrices of {rmf.path.name} is used")
    return [matrices[rmf.index_among(len(matrices), "matrices")]]


def _energies(table: Extension, name: str, unit: str) -> Array:
    return checks.array(table.field(name), name) * table.unit_factor(name, "keV", unit)


def _edges(
    table: Extension, low: str, high: str, unit: str, rows: Any = None
) -> tuple[Array, Indices]:
    """Return the edges of contiguous bins, and the rows of those with a width, in that order."""
    starts = _energies(table, low, unit)
    stops = _energies(table, high, unit)
    lower = np.minimum(starts, stops)
    upper = np.maximum(starts, stops)
    order = np.argsort(lower, kind="stable")
    order = order[upper[order] > lower[order]]
    order = order if rows is None else order[np.isin(order, rows)]
    if not order.size:
        raise ValueError(f"no bin from {low} to {high} has a width")
    lower = lower[order]
    upper = upper[order]

    gaps = np.abs(lower[1:] - upper[:-1])
    allowed = _EDGE_RTOL * upper[:-1] + _EDGE_SHARE_OF_BIN * (upper - lower)[1:]
    if np.any(gaps > allowed):
        raise ValueError(f"the bins from {low} to {high} have gaps or overlap")
    return checks.edges(np.r_[lower, upper[-1]], low), order


def _channel_edges(
    bounds: Extension, columns: Indices, good: Mask, unit: str
) -> tuple[Array, Indices]:
    """Return the edges of the spectrum's channels, and the rows of those with a width.

    Bad channels beyond the good ones, such as overflows, are left out if they do not adjoin.
    """
    try:
        edges, order = _edges(bounds, "E_MIN", "E_MAX", unit)
    except ValueError:
        if not good.any():
            raise
        inner = np.arange(columns[good].min(), columns[good].max() + 1)
        edges, order = _edges(bounds, "E_MIN", "E_MAX", unit, inner)
    _, bins, rows = np.intersect1d(order, columns, return_indices=True)
    rows = rows[np.argsort(bins)]
    is_repeated = len(np.unique(columns)) < len(columns)
    if is_repeated or np.ptp(bins) != len(bins) - 1:
        raise ValueError("the spectrum skips or repeats some of its channels")
    return edges[bins.min() : bins.max() + 2], rows


def _require_one_area(table: Extension, matrix: Matrix, arf: Link | None) -> None:
    """Raise unless the effective area is either in the matrix or in an ARF."""
    in_matrix = _includes_area(table, matrix, has_arf=arf is not None)
    if in_matrix and arf is not None:
        raise ValueError(
            f"it already includes the effective area, but {arf.path} is named too; pass arf='none'"
        )
    if not in_matrix and arf is None:
        raise ValueError("it holds no effective area, and no ARF is named (ANCRFILE); pass arf=")


def _includes_area(table: Extension, matrix: Matrix, has_arf: bool) -> bool:
    """Whether a matrix is a full response, by its class, its unit or its size."""
    kind = table.word("HDUCLAS3")
    if kind in ("REDIST", "DETECTOR", "FULL"):
        return kind == "FULL"
    if re.search(r"m\W*2", table.unit("MATRIX"), re.IGNORECASE):
        return True
    if matrix.sum(axis=1).max() > _MAX_REDISTRIBUTED:
        return True
    # The name should mean a full response, but some missions give it to any matrix.
    return table.word("EXTNAME") == "SPECRESP MATRIX" and not has_arf


def _columns(channels: Indices, response_channels: Indices) -> Indices:
    """Return the response's column for each channel of the spectrum."""
    if len(channels) == len(response_channels):
        return channels - int(channels.min())  # one file may count from 0 and the other from 1
    if not np.isin(channels, response_channels).all():
        raise ValueError(
            f"it has {len(response_channels)} channels, but the spectrum has {len(channels)}"
        )
    return channels - int(response_channels[0])


def _read_matrix(table: Extension, bounds: Extension, notes: list[str]) -> Matrix:
    """Return the groups of channels as a sparse matrix of true bins by channels."""
    n_groups = table.field("N_GRP").ravel()
    by_row = _groups(table.field("N_CHAN"), n_groups)
    firsts, widths = (
        np.concatenate(_groups(table.field("F_CHAN"), n_groups)),
        np.concatenate(by_row),
    )
    firsts -= _first_channel(table, bounds, firsts, widths, notes)
    sizes = [int(row.sum()) for row in by_row]
    cells = zip(map(np.atleast_1d, table.field("MATRIX")), sizes, strict=True)
    values = np.concatenate([cell[:size] for cell, size in cells], dtype=float)
    if len(values) != sum(sizes):
        raise ValueError("a row of MATRIX has fewer elements than its N_CHAN")
    index = np.arange(len(values), dtype=np.int32)
    index += np.repeat((firsts - np.cumsum(widths) + widths).astype(np.int32), widths)
    rows = np.r_[0, np.cumsum(sizes)].astype(np.int32)
    matrix = scipy.sparse.csr_array(
        (checks.array(values, "MATRIX"), index, rows), (len(table), len(bounds))
    )
    matrix.sum_duplicates()
    return matrix


def _groups(column: Array, n_groups: Indices) -> list[Indices]:
    """Return the elements of each row that are in use."""
    pairs = zip(column, n_groups, strict=True)
    return [np.atleast_1d(cell)[:count].astype(int) for cell, count in pairs]


def _first_channel(
    table: Extension, bounds: Extension, firsts: Indices, widths: Indices, notes: list[str]
) -> int:
    """Return the number by which ``F_CHAN`` calls the first channel.

    That is its TLMIN, or else that of the channels in EBOUNDS, or else the memo's default of 1.
    Without its own TLMIN, it is the first of these that the groups fit.
    """
    own, of_bounds = _least(table, "F_CHAN"), _least(bounds, "CHANNEL")
    origins = own or [*of_bounds, 1, int(bounds.field("CHANNEL")[0]), 0]
    starts, stops = firsts[widths > 0], (firsts + widths)[widths > 0]
    fitting = [k for k in origins if np.all((starts >= k) & (stops <= k + len(bounds)))]
    if not fitting:
        raise ValueError("F_CHAN and N_CHAN reach outside the channels; check the TLMIN of F_CHAN")
    if fitting[0] != 1 and 1 in fitting:
        notes.append(
            f"F_CHAN has no TLMIN, so it is taken to count from {fitting[0]} as EBOUNDS does"
        )
    return fitting[0]


def _least(table: Extension, column: str) -> list[int]:
    """Return a column's TLMINn, if it has one."""
    number = table.columns.index(column) + 1 if column in table.columns else ""
    stated = table.value(f"TLMIN{number}")
    return [] if stated is None else [int(float(stated))]


def _read_area(arf: Link, true_edges: Array, unit: str) -> Array:
    with opened(arf.path) as tables:
        table = only(named(tables, "SPECRESP")).picked(arf, "SPECRESP", "areas")
        edges, order = _edges(table, "ENERG_LO", "ENERG_HI", unit)
        # The lowest edge is left out, as some files move it away from 0 and others do not.
        same_size = edges.shape == true_edges.shape
        if not (same_size and np.allclose(edges[1:], true_edges[1:], rtol=_ARF_EDGE_RTOL, atol=0)):
            raise ValueError("its energies are not those of the response matrix")
        area = checks.array(table.field("SPECRESP"), "SPECRESP", checks.NON_NEGATIVE)
        return np.asarray(area[order] * table.unit_factor("SPECRESP", "cm2", "cm2"))
