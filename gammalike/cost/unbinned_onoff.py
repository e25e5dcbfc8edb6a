"""ON and OFF event lists, with a parametric background."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.data import DataCost
from gammalike.cost.events import EventCost, Events
from gammalike.cost.onoff import OnOff
from gammalike.cost.unbinned import Unbinned
from gammalike.inputs import checks
from gammalike.inputs.adapted import Parameter
from gammalike.inputs.identity import adapted
from gammalike.inputs.model import Function, Model
from gammalike.inputs.units import conversion_factor
from gammalike.instrument.density import Exposed, Migrated
from gammalike.instrument.folding import Source
from gammalike.instrument.nuisances import Factor, Nuisance
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Args, Array, Mask

_CHANNELS = 24  # across the domain; more would hardly weight a band's events better


class UnbinnedOnOff(DataCost, EventCost):
    r"""Extended likelihood of ON and OFF events, with a model for the background's spectrum.

    It is the sum of two `Unbinned` costs, with the densities

    .. math:: \rho_\mathrm{on} = \epsilon\, s(E) + k\, \alpha\, b(E), \qquad
              \rho_\mathrm{off} = b(E)

    where :math:`s` is the flux folded through the response. With a migration matrix, each bin's
    counts are spread as a power law that follows the neighbouring bins.

    Parameters
    ----------
    on_events, off_events : array-like
        Measured energies.
    alpha : float
        ON exposure over OFF exposure.
    response, model
        The `Response`, and the differential flux ``f(energy, a, b, ...)``.
    background : callable
        ``b(energy, c, d, ...)``, in OFF events per unit of measured energy.
    domain : (float, float), optional
        The range in which events were kept, by default that of the response.
    efficiency, background_scale, energy_scale, name
        As for `CStat`.
    mask : pair of array-like of bool, optional
        For the ON and for the OFF events, as for `Unbinned`. Either may be None.
    background_name : sequence of str, optional
        Other names for the background's parameters.

    Examples
    --------
    >>> import gammalike as gl
    >>> response, power_law = gl.Response([1, 10], exposure=1e13), gl.spectra.power_law
    >>> gl.UnbinnedOnOff(
    ...     [1.2, 3.0, 1.5], [1.1, 2.0], 0.2, response, power_law, power_law,
    ...     background_name=["rate", "slope"],
    ... )
    <UnbinnedOnOff: 3 ON and 2 OFF events; parameters amplitude, index, rate, slope>
    """

    _public = "alpha response"
    _data = ("on_events", "off_events", "alpha", "mask")
    alpha: float
    response: Response
    model_size: int

    def __init__(
        self,
        on_events: ArrayLike,
        off_events: ArrayLike,
        alpha: float,
        response: Response,
        model: Function,
        background: Function,
        *,
        domain: ArrayLike | None = None,
        efficiency: Nuisance = 1.0,
        background_scale: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        mask: tuple[ArrayLike | None, ArrayLike | None] | None = None,
        name: Sequence[str] | None = None,
        background_name: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(response, Response):
            raise TypeError(f"response must be a Response, not {type(response).__name__}")
        source = Source(model, name)
        source.model = response.as_flux(source.model)
        signature = source.signature
        self._own = signature.add_background(Model(background, label="background"), background_name)
        source.add_nuisances(efficiency, energy_scale)
        self._store(response=response, model_size=source.size)
        self._efficiency = source.efficiency
        self._energy_scale = source.energy_scale
        self._scale = signature.add("background_scale", background_scale)
        self._background = adapted(background, "background")
        self._ends = _checked_domain(domain, response.edges)
        kind = Exposed if response.migration is None else Migrated
        self._signal = kind(source, response, *self._ends)
        data = {"on_events": on_events, "off_events": off_events, "alpha": alpha, "mask": mask}
        super().__init__(signature, model, None, **data)

    @property
    def model_parameters(self) -> dict[str, Parameter]:
        """What model objects said of their parameters, for the signal and the background."""
        return super().model_parameters | self._off.model_parameters

    def _inspect(self, data: dict[str, Any]) -> None:
        for name in ("on_events", "off_events"):
            if (given := checks.unit_of(data.get(name))) is not None:
                conversion_factor(given, name, self.response.units.get("x", "TeV"))
        super()._inspect(data)

    def _load(self, on_events: Any, off_events: Any, alpha: Any, mask: Any) -> None:  # type: ignore[override]
        self._store(alpha=checks.scalar(alpha, "alpha", checks.POSITIVE))
        on_mask, off_mask = _pair_of_masks(mask)
        names = self.parameters
        with _naming("off_events"):
            self._off = Unbinned(
                off_events, self._background, self._ends, mask=off_mask, name=names[self._own]
            )
        self._region = _OnRegion(
            self._signal, self._efficiency, self._off, self._own, self._scale, self.alpha
        )
        edges = self.response.edges
        with _naming("on_events"):
            self._on = _Stepped(on_events, self._region, self._ends, edges, on_mask, names)

    def factor_values(self, args: Args) -> dict[str, float]:
        """Return the efficiency, the background's scale and the energy scale at these values."""
        return {
            "efficiency": self._efficiency(args),
            "background_scale": self._scale(args),
            "energy_scale": self._energy_scale(args),
        }

    def binned(self, edges: Any = ()) -> OnOff:
        """Return the events counted in channels, which without migration also end at ``edges``."""
        response, (low, high) = self.response, self._ends
        if response.migration is None:
            steps = (np.geomspace if low > 0 else np.linspace)(low, high, _CHANNELS + 1)
            response = response.cut(np.unique(np.r_[steps, edges, response.edges].clip(low, high)))
        is_inside = (response.edges[:-1] >= low) & (response.edges[1:] <= high)
        lists = self.event_lists()
        on, off = (np.histogram(e.x, response.edges, weights=e.repeats)[0] for e in lists)
        options: dict[str, Any] = self.factor_values([*map(self.measurements.get, self.parameters)])
        options |= {"mask": is_inside, "name": self.parameters[: self.model_size]}
        return OnOff(on, off, self.alpha, response, self.model, **options)

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        if any(events.repeats is not None for events in self.event_lists()):
            raise ValueError(f"{assigned} of Asimov data cannot be assigned")
        # The lists go in as they came, so that what was masked input stays out.
        lists = {"on_events": self._on, "off_events": self._off}
        masks = list(_pair_of_masks(data["mask"]))
        for k, (name, part) in enumerate(lists.items()):
            if part._valid is None:
                continue
            if name != assigned:
                data[name] = np.ma.array(part.events, mask=~part._valid)
            elif np.array_equal(masks[k], part._valid):
                masks[k] = None  # it came with the old events
        self._load(**data | {"mask": masks})

    @property
    def on(self) -> Unbinned:
        """The cost of the ON events alone, to be read."""
        return self._on.sealed()

    @property
    def off(self) -> Unbinned:
        """The cost of the OFF events alone, to be read."""
        return self._off.sealed()

    @property
    def on_events(self) -> Array:
        """The energies in the ON region."""
        return self._on.events

    @property
    def off_events(self) -> Array:
        """The energies in the OFF region."""
        return self._off.events

    @property
    def mask(self) -> tuple[Mask | None, Mask | None] | None:
        """Which ON and which OFF events are used."""
        masks = self._on.mask, self._off.mask
        return None if all(mask is None for mask in masks) else masks

    def statistic(self, args: Args) -> float:
        """Return -2 ln L of both lists, without the constraints."""
        return self._on.statistic(args) + self._off.statistic(args[self._own])

    def signal(self, args: Args) -> Array:
        """Return the expected number of signal events."""
        return np.array([self._region.signal_counts(args)])

    def curve(self, args: Args) -> Array:
        """Return the values of the model and of the background's model."""
        return np.concatenate([self._signal.binned.curve(args), self._off.curve(args[self._own])])

    @property
    def span(self) -> tuple[float, float]:
        """The range in which events were kept."""
        return self._ends

    def explain(self, args: Args) -> str | None:
        """Name the first event at which a density is impossible."""
        if reason := self._off.explain(args[self._own]):
            return f"in the OFF list, {reason}"
        reason = self._on.explain(args)
        return reason and f"in the ON list, {reason}"

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return a copy with events drawn at these values; without ``rng``, Asimov events."""
        other = copy.copy(self)
        other._on = self._on.simulate(args, rng)
        other._off = self._off.simulate(args[self._own], rng)
        return other

    def event_lists(self) -> tuple[Events, Events]:
        """Return the ON and the OFF events, with their laws."""
        (on,), (off,) = self._on.event_lists(), self._off.event_lists()
        region = self._region
        return on, replace(off, density=region.off_density, expected=region.off_counts)

    def _summary(self) -> str:
        return f"{self._on.number:.0f} ON and {self._off.number:.0f} OFF events"


def _checked_domain(domain: Any, edges: Array) -> tuple[float, float]:
    ends = edges[[0, -1]] if domain is None else checks.edges(domain, "domain")
    if len(ends) != 2 or ends[0] < edges[0] or ends[1] > edges[-1]:
        raise ValueError(
            f"domain must be (low, high) within the response, {edges[0]:g} to {edges[-1]:g}"
        )
    return float(ends[0]), float(ends[1])


def _pair_of_masks(mask: Any) -> tuple[Any, Any]:
    if mask is None:
        return None, None
    is_pair = isinstance(mask, tuple | list) and len(mask) == 2
    if not is_pair or any(np.ndim(part) == 0 and part is not None for part in mask):
        raise TypeError("mask must be a pair: one for on_events and one for off_events")
    return mask[0], mask[1]


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Let errors about ``events`` name the list."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise type(error)(str(error).replace("events", label)) from None


class _Stepped(Unbinned):
    """The ON events, whose density has steps at the edges of the response."""

    _data = Unbinned._data

    def __init__(
        self, events: Any, region: _OnRegion, domain: Any, edges: Array, mask: Any, names: Any
    ) -> None:
        self._breaks = edges
        super().__init__(
            events, region.density, domain, integral=region.integral, mask=mask, name=names
        )


@dataclass(frozen=True, eq=False)
class _OnRegion:
    """The density of ON events as a function of all the cost's parameters."""

    signal: Exposed | Migrated
    efficiency: Factor
    off: Unbinned
    own: slice
    scale: Factor
    alpha: float

    def density(self, x: Array, *args: float) -> Array:
        background = self.scale(args) * self.alpha * self.off_density(x, args)
        return np.asarray(self.efficiency(args) * self.signal.density(x, args) + background)

    def off_density(self, x: Array, args: Args) -> Array:
        return self.off.density(x, args[self.own])

    def off_counts(self, args: Args) -> Any:
        return self.off.expected(args[self.own])

    def signal_counts(self, args: Args) -> Any:
        return self.efficiency(args) * self.signal.integral(args)

    def integral(self, *args: float) -> Any:
        background = self.scale(args) * self.alpha * self.off_counts(args)
        return self.signal_counts(args) + background
