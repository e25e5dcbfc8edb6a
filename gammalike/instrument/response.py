"""The response of an instrument, which turns a differential flux into counts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.dimensions import parameter_unit
from gammalike.inputs.frozen import Frozen, frozen
from gammalike.inputs.model import Model, Units, own_parameters
from gammalike.inputs.public import Public
from gammalike.inputs.units import (
    EXPOSURES,
    base_units,
    holds_energy,
    matching,
    plain_number,
    reciprocal,
    standard_unit,
    unit_of,
)
from gammalike.numerics.arrays import Array
from gammalike.numerics.matrices import Matrix, compact, is_sparse, scaled_rows
from gammalike.numerics.quadrature import bin_integrator

_MAX_NEGATIVE_SHARE = 0.01
"""Of a response's sum. Calibrations leave a few small negative elements, but never this much."""
_SAME_EDGE = 1e-6  # relative, as files hold single precision
_MOST_ELEMENTS = 2e8  # of a sum of responses, or 2.4 GB


class Response(Frozen, Public):
    r"""Integrates a differential flux over true energy and folds it into observed bins.

    .. math:: s_j = \sum_i M_{ij}\, X_i \int_{E_i}^{E_{i+1}} f(E)\, dE

    The integration adapts to the model, so breaks and lines narrower than a bin are right.
    Responses with the same ``edges`` add up, also if their true bins differ.

    Parameters
    ----------
    edges : array-like
        Edges of the observed bins, in TeV. Any other variable, such as time, works as well.
    exposure : float or array-like
        :math:`X_i`, effective area times live time in cm2 s, for each true bin.
    true_edges : array-like, optional
        Edges of the true bins, if they are not ``edges``.
    migration : array-like or sparse array, optional
        :math:`M_{ij}`, the probability that an event in true bin i is seen in bin j. Its shape
        is (true bins, observed bins), as in OGIP files and Gammapy. Negative elements, which some
        calibrations leave, are kept while they make up less than 1 % of :math:`\sum M_{ij} X_i`.

    Examples
    --------
    >>> import gammalike as gl
    >>> response = gl.Response([1, 2, 4], exposure=1e13)
    >>> response.fold(gl.spectra.power_law, 1e-11, 2).round(6)
    array([50., 25.])
    """

    edges: Array
    true_edges: Array
    exposure: Array
    migration: Matrix | None
    _public = "edges energy_unit exposure fold migration true_edges"
    units: dict[str, str]
    """The units of the edges, as ``x``, and of the ``exposure``, if they came as quantities."""
    energy_unit: str | None
    """The unit of the edges, if they came as energies or belong to a `Spectrum` that says so."""

    def __init__(
        self,
        edges: ArrayLike,
        exposure: ArrayLike = 1.0,
        *,
        true_edges: ArrayLike | None = None,
        migration: ArrayLike | None = None,
    ) -> None:
        observed = frozen(checks.edges(edges, "edges"))
        true = observed if true_edges is None else frozen(checks.edges(true_edges, "true_edges"))
        units = _read_units(edges, true_edges, exposure)
        shape = len(true) - 1, len(observed) - 1
        given = checks.array(exposure, "exposure", checks.NON_NEGATIVE, checks.STANDARD)
        per_bin = frozen(checks.to_shape(given, "exposure", shape[:1]))
        matrix = None
        if migration is not None:
            matrix = _read_migration(migration, shape, per_bin)
        elif not np.array_equal(true, observed):
            raise ValueError("true_edges differ from edges, so a migration matrix is needed")
        self._store(
            edges=observed,
            true_edges=true,
            exposure=per_bin,
            migration=matrix,
            units=units,
            energy_unit="TeV" if holds_energy(units.get("x")) else None,
        )

    def __add__(self, other: Any) -> Response:
        if isinstance(other, int) and other == 0:  # as from sum()
            return self
        if not isinstance(other, Response):
            return NotImplemented
        shapes = self.edges.shape, other.edges.shape
        if shapes[0] != shapes[1] or not _are_same(self.edges, other.edges):
            raise ValueError(f"responses add up only with the same edges, not {self} and {other}")
        units = self.units | other.units
        energy_units = {self.energy_unit, other.energy_unit} - {None}
        if units != other.units | self.units or len(energy_units) > 1:
            raise ValueError(
                "responses add up only if their edges and exposures have the same units"
            )
        total = _added(self, other)
        total._store(units=units, energy_unit=self.energy_unit or other.energy_unit)
        return total

    __radd__ = __add__

    def declared(self, energy_unit: str) -> Response:
        """Return the same response, knowing that its edges are in an energy unit."""
        if self.energy_unit not in (None, energy_unit):
            raise ValueError(
                f"energy_unit is {energy_unit}, but the Response has converted its edges to "
                f"{self.energy_unit}; give it plain numbers in {energy_unit}"
            )
        other = copy.copy(self)
        other._store(energy_unit=energy_unit)
        return other

    def cut(self, edges: Array) -> Response:
        """Return a response without migration on finer bins within its own."""
        other = copy.copy(self)
        exposure = self.exposure[np.searchsorted(self.edges, edges[:-1], "right") - 1]
        other._store(edges=frozen(edges), true_edges=frozen(edges), exposure=frozen(exposure))
        return other

    @property
    def is_in_energy(self) -> bool:
        """Whether the edges are energies, as plain numbers are taken to be."""
        return "x" not in self.units or holds_energy(self.units["x"])

    @property
    def takes_flux(self) -> bool:
        """Whether the exposure is an area times a time, as plain numbers other than 1 are."""
        is_given = "exposure" in self.units or bool(np.any(self.exposure != 1))
        return self.is_in_energy and is_given and self.units.get("exposure", "cm2 s") == "cm2 s"

    def flux_factors(self, energy_unit: str | None = None) -> tuple[tuple[str, str], ...]:
        """Return the units of edges and exposure, in each pair that the response may have."""
        x_unit = self.units.get("x", energy_unit or self.energy_unit or "TeV")
        exposures = [self.units["exposure"]] if "exposure" in self.units else EXPOSURES
        return tuple((x_unit, exposure) for exposure in exposures)

    def as_flux(
        self, model: Model, energy_unit: str | None = None, *, plain: bool = False
    ) -> Model:
        """Return a model whose values must give counts when folded.

        With ``plain``, values without a unit are trusted to, whatever the exposure.
        """
        energy_unit = energy_unit or self.energy_unit
        units = Units(
            energy_unit,
            self.units.get("x", energy_unit),
            factors=self.flux_factors(energy_unit),
            exposure=self.units.get("exposure") if self.is_in_energy and not plain else None,
        )
        centres = (self.true_edges[:-1] + self.true_edges[1:]) / 2
        return model.in_units(units, centres[[len(centres) // 2]])

    def fold(self, model: Callable[..., Any], *values: float) -> Array:
        """Return the counts that ``model(energy, *values)`` gives in each observed bin.

        A model of Gammapy or astropy needs no ``values``.
        """
        flux = self.as_flux(Model(model))
        own = own_parameters(flux.function)
        given = [*values, *(parameter.value for parameter in own[len(values) :])]
        args = [self._plain_value(flux, i, value) for i, value in enumerate(given)]
        low, high = self.true_edges[:-1], self.true_edges[1:]
        integrator = bin_integrator(
            low, high, self.exposure, smooth=flux.is_smooth, places=flux.places
        )
        counts = integrator(flux, args)
        return counts if self.migration is None else counts @ self.migration

    def _plain_value(self, flux: Model, i: int, value: Any) -> Any:
        """Return a parameter in the unit that its model takes."""
        if unit_of(value) is None:
            return value
        own = own_parameters(flux.function)
        factors = self.flux_factors()
        results = [reciprocal(*units) for units in factors]
        unit = own[i].unit if own else parameter_unit(flux.function, i, factors[0][0], results)
        base = base_units(self.energy_unit)
        return plain_number(value, f"values[{i}]", base if unit is None else unit)

    def __repr__(self) -> str:
        span = f"{len(self.edges) - 1} bins from {self.edges[0]:.4g} to {self.edges[-1]:.4g}"
        folded = "" if self.migration is None else f", {len(self.exposure)} true bins"
        return f"Response({span}{folded})"


def _rounding(edges: Array, narrowest: float) -> Array:
    """Return by how much edges may differ and be the same: never by much of a bin, as in dates."""
    return np.asarray(np.minimum(_SAME_EDGE * np.abs(edges), narrowest / 4))


def _are_same(edges: Array, other: Array) -> bool:
    return bool(np.all(np.abs(edges - other) <= _rounding(edges, np.diff(edges).min())))


def _added(first: Response, second: Response) -> Response:
    """Return the sum on the true edges of both. Each part of a bin has that bin's row."""
    if first.migration is None and second.migration is None:
        return Response(first.edges, first.exposure + second.exposure)
    edges = np.union1d(first.true_edges, second.true_edges)
    narrowest = min(np.diff(own.true_edges).min() for own in (first, second))
    edges = edges[np.diff(edges, prepend=-np.inf) > _rounding(edges, narrowest)]
    exposures, matrices = zip(*(_on(response, edges) for response in (first, second)), strict=True)
    exposure = sum(exposures)
    shares = [own / np.where(exposure > 0, exposure, 1.0) for own in exposures]
    migration = sum(map(scaled_rows, matrices, shares))
    return Response(first.edges, exposure, true_edges=edges, migration=compact(migration))


def _on(response: Response, edges: Array) -> tuple[Array, Matrix]:
    """Return the exposure and the sparse migration on finer true bins."""
    parents = np.searchsorted(response.true_edges, (edges[:-1] + edges[1:]) / 2) - 1
    is_inside = (parents >= 0) & (parents < len(response.exposure))
    parents = np.where(is_inside, parents, 0)
    own = (
        scipy.sparse.eye_array(len(response.exposure))
        if response.migration is None
        else response.migration
    )
    matrix = scipy.sparse.csr_array(own)
    if (size := np.diff(matrix.indptr)[parents].sum(dtype=float)) > _MOST_ELEMENTS:
        raise ValueError(
            f"the sum would have {size:.2g} elements, but the limit is {_MOST_ELEMENTS:.0e}"
        )
    return response.exposure[parents] * is_inside, matrix[parents]


def _read_migration(migration: Any, shape: tuple[int, int], exposure: Array) -> Matrix:
    if is_sparse(migration):
        matrix = scipy.sparse.csr_array(migration, dtype=float, copy=True)
        matrix.sum_duplicates()
        elements = checks.array(matrix.data, "migration")
    else:
        matrix = elements = frozen(checks.array(migration, "migration"))
    if matrix.shape != shape:
        raise ValueError(
            f"migration must have shape (true bins, observed bins) = {shape}, "
            f"but has {matrix.shape}"
        )
    if elements.min(initial=0) < 0:
        total, size = exposure @ matrix.sum(axis=1), exposure @ abs(matrix).sum(axis=1)
        if (size - total) / 2 > _MAX_NEGATIVE_SHARE * total:
            rule = f"non-negative, apart from {_MAX_NEGATIVE_SHARE:.0%} of its sum"
            checks.require(elements >= 0, "migration", rule, elements)
    elements.flags.writeable = False
    return matrix


def _read_units(edges: Any, true_edges: Any, exposure: Any) -> dict[str, str]:
    checks.same_dimension(edges=edges, true_edges=true_edges)
    units: dict[str, str] = {}
    for value in (edges, true_edges):
        if (given := checks.unit_of(value)) is not None:
            units["x"] = standard_unit(given, "edges")
    if (given := checks.unit_of(exposure)) is not None:
        units["exposure"] = matching(given, "exposure", EXPOSURES)
    return units
