"""What our costs share: data that can be assigned, and nothing else that can."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.base import Cost
from gammalike.inputs import checks
from gammalike.inputs.dimensions import dimensions_of, parameter_unit, parameter_units
from gammalike.inputs.frozen import Frozen, frozen
from gammalike.inputs.histograms import Binning, binnings, match_edges
from gammalike.inputs.identity import adapted
from gammalike.inputs.model import (
    Function,
    Limits,
    Model,
    Units,
    check_x_unit,
    in_unit,
    takes_energies,
)
from gammalike.inputs.units import (
    EXPOSURES,
    conversion_factor,
    holds_energy,
    reciprocal,
    standard_unit,
)
from gammalike.instrument.nuisances import Signature
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Mask


class DataCost(Frozen, Cost):
    """A cost that derives all that it holds in `_load`, from the attributes named in ``_data``.

    Assigning one of those loads them all again. Nothing is ever changed in place, so a shallow
    copy of the cost is safe from whatever is done to the original.
    """

    _data: tuple[str, ...]
    _holds_fluxes = False
    _valid: Mask | None = None
    _follows_energy_unit = False
    """Whether `_load` makes the model anew, in `_model_units`."""

    def __init__(
        self, signature: Signature, model: Function | None, grad: Function | None, **data: Any
    ) -> None:
        super().__init__(signature.parameters, signature.measurements)
        if grad is not None and (model is None or not callable(grad)):
            raise TypeError("grad must be a function with the same arguments as the model")
        self._store(model=adapted(model))
        self._model_grad = grad
        self._units: dict[str, str] = {}  # of the data that came as quantities, once converted
        self._binnings: dict[str, Binning] = {}  # of the data that came as histograms
        self._inspect(data)
        self._load(**data)

    def _inspect(self, data: dict[str, Any]) -> None:
        """Check and note what the data lose by becoming arrays: their units and their edges."""
        self._binnings = binnings(**self._binnings | data)
        checks.same_bins(**self._binnings)
        if isinstance(x := data.get("x", getattr(self, "x", None)), Response):
            match_edges(x.edges, x.is_in_energy, **self._binnings)
        units = dict(self._units)
        for name, value in data.items():
            if isinstance(value, Response):
                units.pop("x", None)
                units |= value.units
            elif (given := checks.unit_of(value)) is not None:
                if name in units:
                    conversion_factor(given, name, units[name])
                units[name] = standard_unit(given, name, self.energy_unit)
        self._units = units
        self._store(x_unit=units.get("x") or units.get("events"))
        check_x_unit(self.model, self.x_unit)
        unit = self.energy_unit
        if isinstance(response := data.get("x"), Response):
            unit = (response if unit is None else response.declared(unit)).energy_unit
        if unit is None and (self._holds_energies or takes_energies(self.model)):
            unit = "TeV"
        self._store(energy_unit=unit, model=in_unit(self.model, unit))

    @property
    def _holds_energies(self) -> bool:
        return any(map(holds_energy, self._units.values()))

    @cached_property
    def _takes_array(self) -> bool:
        size = len(self._parameters) - len(self._measurements)
        return self.model is not None and Model(self.model).takes_array(size)

    @property
    def _model_units(self) -> Units:
        return Units(self.energy_unit, self.x_unit)

    @property
    def has_quantities(self) -> bool:
        """Whether the data or the model came with units."""
        return bool(self._units or self.units)

    @property
    def with_dimension(self) -> Sequence[str]:
        """The parameters whose dimension is known, from the model or from a table."""
        if self.model is None and "values" in self._units:
            return self.parameters[:1]
        return list(self.units) or self.parameters[: len(dimensions_of(self.model))]

    @property
    def is_flux(self) -> bool | None:
        """Whether the data are fluxes, or the model is folded with an exposure for fluxes."""
        response = getattr(self, "response", None) or getattr(self, "x", None)
        if isinstance(response, Response):
            return response.takes_flux
        if measured := self._units.get("y", self._units.get("values")):
            return measured == reciprocal(self.energy_unit or "TeV", "cm2 s")
        return self._holds_fluxes or None

    def known_units(self, energy_unit: str) -> dict[str, str]:
        """Return the unit of each parameter for which a model object or the data tell it."""
        if self.is_flux:
            units = parameter_units(self.model, energy_unit)
            return dict(zip(self.parameters, units, strict=False)) | self.units
        if self._units.keys() & {"y", "values"}:
            return {name: self.dimension_of(name) for name in self.with_dimension}
        return self.units

    def of_fluxes(self) -> Self:
        """Return a copy that knows its plain numbers to be differential fluxes."""
        other = copy.copy(self)
        other._holds_fluxes = True
        return other

    def _declared_unit(self, name: str) -> str | None:
        return self.dimension_of(name) if name in self.with_dimension else None

    def dimension_of(self, name: str) -> str:
        """Return the unit of a parameter `with_dimension`, or the units that it may have."""
        if self.model is None:
            return self._units["values"]
        if name in self.units:
            return self.units[name]
        x = self.x_unit or self.energy_unit or "TeV"
        measured = self._units.get("y", self._units.get("values"))
        exposures = [self._units["exposure"]] if "exposure" in self._units else EXPOSURES
        fluxes = [reciprocal(x, exposure) for exposure in exposures]
        results = [*fluxes, ""] if measured is None else [measured]
        return parameter_unit(self.model, self.parameters.index(name), x, results)

    def _set_energy_unit(self, unit: str) -> None:
        """Declare the unit of the energies that came as plain numbers."""
        if self.energy_unit not in (None, unit) and (
            self._holds_energies or not self._follows_energy_unit
        ):
            raise ValueError(
                f"energy_unit is {unit}, but this {type(self).__name__} has converted its "
                f"quantities to {self.energy_unit}; give it plain numbers in {unit}"
            )
        other = copy.copy(self)
        other._store(energy_unit=unit)
        other._inspect({"x": getattr(self, "x", None)})
        if self._follows_energy_unit and unit != (self.energy_unit or "TeV"):
            other._load(**{key: getattr(self, key) for key in self._data})
        self._store(**vars(other))

    def _load(self, **data: Any) -> None:
        """Check the data, `_store` them, and prepare for calls."""
        raise NotImplementedError

    def _narrow(self, limits: Limits) -> None:
        """Set limits that follow from the data."""
        Cost.__init__(self, self.limits | limits, self.measurements)

    def _keep(self, shape: tuple[int, ...], mask: ArrayLike | None, *valid: Mask | None) -> Any:
        """Store and return which data are used. What came as masked input always stays out."""
        earlier = self._valid if self._valid is not None and self._valid.shape == shape else None
        unmasked = checks.keep_all(earlier, *valid)
        self._valid = None if unmasked is None else np.broadcast_to(unmasked, shape)
        chosen = None if mask is None else checks.flags(mask, "mask", shape)
        keep = checks.keep_all(self._valid, chosen)
        self._store(mask=None if keep is None else frozen(keep, bool))
        return keep

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._data:
            self._store(**vars(self.changed(**{name: value})))  # so bad data change nothing
        elif name == "energy_unit":
            self._set_energy_unit(str(value or "TeV"))
        elif name == "verbose" or self._is_subclass_attribute(name):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def changed(self, **assigned: Any) -> Self:
        """Return a copy with other data."""
        other = copy.copy(self)
        other._inspect(assigned)
        other._reload(
            next(iter(assigned)), {key: getattr(self, key) for key in self._data} | assigned
        )
        return other

    def with_source_notes(self, notes: tuple[str, ...]) -> Self:
        """Return a copy that says what was done to the data before they came here."""
        other = copy.copy(self)
        other._store(source_notes=notes)
        return other

    def sealed(self) -> Self:
        """Return a copy to which nothing can be assigned, for where that could have no effect."""
        other = copy.copy(self)
        other._data = ()
        return other

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        self._load(**data)

    def _is_subclass_attribute(self, name: str) -> bool:
        """Whether a user's subclass of one of our costs is setting an attribute of its own."""
        return "_data" not in vars(type(self)) and not hasattr(Cost, name)

    def _remedy(self) -> str:
        if not self._data:
            return "this cost is part of another, so assign to that"
        return f"only {', '.join(self._data)} can, so make a new {type(self).__name__}"

    def _has_grad(self) -> bool:
        return self._model_grad is not None
