"""The counts spectra of a fit, each with the part of its signal that one spectrum stands for.

That component is whatever vanishes from the fitted model with the spectrum's amplitude. So it may
lie beside other components, or behind absorption or a calibration factor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import iminuit.cost
import numpy as np

from gammalike.astro.spectra import power_law
from gammalike.cost.base import Cost
from gammalike.cost.counts import Counts
from gammalike.cost.pool import Pool
from gammalike.cost.profiled import Profiled
from gammalike.cost.tabulated import Tabulated
from gammalike.cost.unbinned_onoff import UnbinnedOnOff
from gammalike.fitting.objective import Objective
from gammalike.fitting.parts import tried
from gammalike.inference.decorrelation import Placed, model_and_positions, own_model
from gammalike.inputs.model import Function, Model
from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import Folded, folding
from gammalike.instrument.nuisances import Factor, Flux
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Array, Mask, moved
from gammalike.stats.measurements import Measurement

FACTORS = "efficiency", "background_scale", "energy_scale"

_SAME_SHAPE = 1e-6
_ROUNDING = 1e-4  # the integration's error, as a share of the counts


@dataclass(frozen=True, eq=False)
class Setting:
    """What a fit assumed of a run, apart from its data.

    Attributes
    ----------
    whole : (Model, list of int)
        The model of all its signal, and the positions of its parameters.
    values : dict
        The fitted value of each of the `FACTORS`.
    measured : dict
        The measurements of those that the fit left free.
    """

    whole: Placed
    values: dict[str, float]
    measured: dict[str, Measurement]

    @classmethod
    def of(cls, cost: Any, at: list[int], objective: Objective, x: Array) -> Setting:
        """Return that of a term whose parameters are at these positions."""
        known = objective.measurements()
        free = [known.get(i) if objective.free[i] else None for i in at]
        # A factor that is a parameter takes that parameter's entry from any list.
        measured = {k: m for k, m in cost.factor_values(free).items() if isinstance(m, Measurement)}
        return cls(own_model(cost, at, objective), cost.factor_values(x[at].tolist()), measured)

    @property
    def key(self) -> Hashable:
        """Equal for runs that are alike but for their data."""
        return _key(self.whole), *self.values.values(), *map(id, self.measured.values())


@dataclass(frozen=True, eq=False)
class Run:
    """Counts with a `Response`, at the parameters ``x`` of the whole fit.

    Attributes
    ----------
    cost : Counts
        It holds the data. Its own model is not used.
    part : (Model, list of int)
        The spectrum in question.
    """

    cost: Counts
    setting: Setting
    part: Placed
    objective: Objective
    x: Array
    at: Sequence[int] = ()
    """The positions of the cost's parameters, which a model of its background takes."""

    def flux(self, energy: Array, x: Array | None = None) -> Array:
        """Return the spectrum, by default at the fitted parameters."""
        model, positions = self.part
        return model(energy, (self.x if x is None else x)[positions].tolist())

    def factor(self, name: str) -> float | Measurement:
        """Return a factor's measurement if the fit left it free, and otherwise its value."""
        if self._modelled and name == "background_scale" and name in self.setting.measured:
            raise ValueError("a model of the background cannot have a free background_scale here")
        return self.setting.measured.get(name, self.setting.values[name])

    # The channels

    @cached_property
    def centres(self) -> Array:
        """The middle of each channel."""
        start, stop = self.cost.x.edges[:-1], self.cost.x.edges[1:]
        return np.asarray(np.where(start > 0, np.sqrt(np.abs(start * stop)), (start + stop) / 2))

    @cached_property
    def used(self) -> Mask:
        """Which channels the cost uses."""
        return np.ones(len(self.centres), bool) if self.cost.mask is None else self.cost.mask

    @cached_property
    def is_exposed(self) -> Mask:
        """Which channels any spectrum could give counts in."""
        response = self.cost.x
        exposure = response.exposure
        return np.asarray(
            (exposure if response.migration is None else exposure @ response.migration) > 0
        )

    @cached_property
    def merges_bins(self) -> bool:
        """Whether the whole fit has merged any bins."""
        costs = [self.cost, *(cost for cost, _ in self.objective.total().parts())]
        return any(isinstance(cost, Profiled | Pool) and cost.notes for cost in costs)

    @property
    def true_edges(self) -> Array:
        """The response's bins in the source's true energy."""
        return np.asarray(self.cost.x.true_edges / self.setting.values["energy_scale"])

    def per_true_bin(self, weights: Array) -> Array:
        """Return a weighted sum of the channels' counts, per integral flux in each true bin."""
        response, weights = self.cost.x, weights * self.transmission
        seen = weights if response.migration is None else response.migration @ weights
        return np.asarray(seen * response.exposure * self.setting.values["efficiency"])

    @cached_property
    def background(self) -> Array:
        """The measured background in each channel."""
        return np.asarray(self._measured[0] * self.setting.values["background_scale"])

    @cached_property
    def background_variance(self) -> Array:
        """The variance of each channel's excess without a signal."""
        error = self._measured[1] * self.setting.values["background_scale"]
        return np.asarray(np.maximum(self.background, 0) + error**2)

    @cached_property
    def _measured(self) -> Any:
        return (
            np.zeros((2, len(self.centres))) if self._modelled else self.cost.measured_background()
        )

    @cached_property
    def _modelled(self) -> Callable[[Any], Array] | None:
        return self.cost.modelled_background()

    @property
    def of_others(self) -> list[int]:
        """The positions of the parameters that other components or the background may have."""
        names = zip(self.at, self.cost.parameters, strict=False)
        background = [i for i, name in names if name in self.cost.background_parameters]
        return background if self.is_all else self.setting.whole[1] + background

    # The models in them

    def counts(self, spectrum: Placed, x: Any) -> Array:
        """Return a model's counts in each channel, for one list of all parameters or for rows."""
        model, positions = spectrum
        if model.key not in self._foldings:
            # The fit has shown that the exposure suits plain numbers of this kind.
            seen = self.cost.x.as_flux(model, plain=True)
            flux = Flux(seen, len(positions), Factor(self.setting.values["energy_scale"]))
            self._foldings[model.key] = folding(flux, self.cost.x, Bins(self.centres.shape))
        args = [x[i] if np.ndim(x[i]) else float(x[i]) for i in positions]
        return self.setting.values["efficiency"] * self._foldings[model.key].counts(args)

    @cached_property
    def _foldings(self) -> dict[Hashable, Folded]:
        return {}

    def power_law(self, index: float) -> Array:
        """Return the counts of a power law whose flux is 1 at an energy of 1."""
        return self.counts((Model(power_law), [0, 1]), [1.0, index]) * self.transmission

    @cached_property
    def off(self) -> dict[int, float] | None:
        """The values of the spectrum's amplitudes at which it vanishes, if the run has them."""
        roles, (_, positions) = self.objective.roles, self.part
        faint = {i: np.nan_to_num(roles[i].faint) for i in positions if i in self.setting.whole[1]}
        amplitudes = {i: value for i, value in faint.items() if roles[i].amount}
        for some in (*({i: value} for i, value in faint.items()), amplitudes):
            x = moved(self.x, list(some), list(some.values()))
            left = tried(lambda x: self.flux(self.centres, x), x, np.nan)
            if some and np.all(np.abs(left) <= _SAME_SHAPE * np.abs(self.flux(self.centres))):
                return some
        return None

    @cached_property
    def is_all(self) -> bool:
        """Whether the spectrum, or a multiple of it, is all of the run's signal."""
        if _key(self.setting.whole) == _key(self.part):
            return True
        whole, own = self._whole[self.used], self._own[self.used]
        return self.off is None and _are_close(whole * own.sum(), own * whole.sum())

    def rest_at(self, x: Any) -> Array:
        """Return the counts of the other components and of any background model."""
        if not self._modelled:
            return self._others_at(x)
        args = [x[i] if np.ndim(x[i]) else float(x[i]) for i in self.at]
        return self._others_at(x) + self._modelled(args)

    def _others_at(self, x: Any) -> Array:
        if self.is_all:
            return np.zeros(len(self.centres))
        if self.off is None:
            return self.counts(self.setting.whole, x) - self.counts(self.part, x)
        return self.counts(self.setting.whole, [self.off.get(i, a) for i, a in enumerate(x)])

    @cached_property
    def rest(self) -> Array:
        """The counts of the model's other components in each channel."""
        rest = self.rest_at(self.x)
        if self.is_all or self.off is not None:
            return rest
        rest = np.where(np.abs(rest) > _ROUNDING * np.abs(self._whole), rest, 0.0)
        if np.any(rest[self.used] < 0):
            raise ValueError(
                "model has no amplitude among the fit's parameters, and is neither added in the "
                "fit's model nor of the same shape, so its counts are not known"
            )
        return rest

    @cached_property
    def transmission(self) -> Array:
        """The factor by which the fit's model changes the spectrum's counts, as by absorption."""
        if self.is_all or self.off is None:
            return np.ones(len(self.centres))
        seen = self.signal_at(self.x)
        is_plain = np.abs(seen - self._own) <= _ROUNDING * np.abs(self._whole)
        if is_plain[self.used].all():
            return np.ones(len(self.centres))
        return np.divide(seen, self._own, out=np.ones_like(seen), where=self._own != 0)

    @cached_property
    def before(self) -> tuple[int, ...]:
        """The free parameters that the `transmission` may have."""
        if np.all(self.transmission == 1):
            return ()
        further = sorted(set(self.setting.whole[1]).difference(self.part[1]))
        return tuple(i for i in further if self.objective.free[i])

    def signal_at(self, x: Any) -> Array:
        """Return the counts that the whole model has beyond those of the other components."""
        return self.counts(self.setting.whole, x) - self._others_at(x)

    @cached_property
    def signal(self) -> Array:
        """The component's counts in each channel."""
        return self._own * self.transmission

    @cached_property
    def _own(self) -> Array:
        return self.counts(self.part, self.x)

    @cached_property
    def _whole(self) -> Array:
        return self.counts(self.setting.whole, self.x)


def terms_of(objective: Objective) -> list[tuple[Any, list[int]]]:
    """Return each term of a cost with the positions of its parameters."""
    split = objective.split(np.arange(len(objective.names), dtype=float))
    return [(cost, [int(i) for i in at]) for cost, at in split]


def is_run(cost: Any) -> bool:
    """Whether a term folds a flux through a response."""
    is_binned = isinstance(cost, Counts) and isinstance(cost.x, Response)
    return is_binned or isinstance(cost, UnbinnedOnOff)


def runs_of(
    objective: Objective, x: Array, model: Function | None, edges: Any = ()
) -> tuple[list[Run], list[tuple[Any, list[int]]]]:
    """Return the runs that see a spectrum, by default each its own, and all other terms.

    Lists of events are counted in channels, which also end at any ``edges``.
    """
    wanted = None if model is None else model_and_positions(objective, model)
    runs, others = [], []
    terms = terms_of(objective)
    backgrounds = {name for cost, _ in terms for name in getattr(cost, "background_parameters", ())}
    for cost, at in terms:
        if at and {objective.names[i] for i in at} <= backgrounds:  # such as the OFF counts
            others.append((cost, at))
            continue
        if not is_run(cost):
            is_cost = isinstance(cost, Cost) and not isinstance(cost, Tabulated)
            if is_cost and cost.signal(x[at].tolist()) is not None:
                raise _not_cuttable(cost)
        elif wanted is None or {i for i in wanted[1] if objective.free[i]} <= set(at):
            setting = Setting.of(cost, at, objective, x)
            counts = cost.binned(edges) if isinstance(cost, UnbinnedOnOff) else cost
            runs.append(Run(counts, setting, wanted or setting.whole, objective, x, at))
            continue
        others.append((cost, at))
    if not runs and (foreign := _foreign(others)):
        raise _not_cuttable(foreign[0])
    if not runs:
        raise ValueError("no counts spectrum of the fit has all the parameters of model")
    _refuse_unlike_shapes(runs)
    return runs, others


def notes_on(others: list[tuple[Any, list[int]]]) -> list[str]:
    """Say which kinds of term the bands leave out."""
    kinds = sorted({type(cost).__name__ for cost in _foreign(others)})
    return [f"{kind} holds no Poisson counts, so it has no part in the bands" for kind in kinds]


def _foreign(terms: list[tuple[Any, list[int]]]) -> list[Any]:
    constraints = iminuit.cost.NormalConstraint | iminuit.cost.Constant
    return [cost for cost, _ in terms if not (is_run(cost) or isinstance(cost, constraints))]


def _not_cuttable(cost: Any) -> TypeError:
    name = type(cost).__name__
    return TypeError(f"{name} cannot be cut into bands: only counts with a Response can")


@np.errstate(all="ignore")
def _refuse_unlike_shapes(runs: list[Run]) -> None:
    """Raise unless the runs' spectra differ by their amplitudes alone, which can be averaged."""
    energy = np.concatenate([run.centres for run in runs[:: max(len(runs) - 1, 1)]])
    spectra: dict[Any, Callable[[Array], Array]] = {_key(run.part): run.flux for run in runs}
    fluxes = [flux(energy) for flux in spectra.values()] if len(spectra) > 1 else []
    shapes = [flux / flux.max() for flux in fluxes if flux.max() > 0]
    if not all(np.allclose(shape, shapes[0], rtol=_SAME_SHAPE, atol=0) for shape in shapes):
        raise ValueError(
            f"the fit has {len(spectra)} spectra of different shapes; pass one of them as model="
        )


def unshared_before(runs: Iterable[Run]) -> set[int]:
    """Return the parameters before the spectrum that only some of the runs have."""
    each = [set(run.before) for run in runs]
    return set.union(*each) - set.intersection(*each)


def distinct(runs: list[Run]) -> list[Run]:
    """Return one run for each spectrum."""
    return list({_key(run.part): run for run in runs}.values())


def _key(spectrum: Placed) -> Hashable:
    model, positions = spectrum
    return model.key, *positions


def _are_close(counts: Array, others: Array) -> bool:
    return bool(np.abs(counts - others).sum() <= _ROUNDING * np.abs(others).sum())
