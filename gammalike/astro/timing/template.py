"""The likelihood of a pulse profile."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.astro.timing.pulsation import read_weighted
from gammalike.cost.data import DataCost
from gammalike.cost.event_laws import EVENTS, Multinomial
from gammalike.cost.events import EventCost, Events, Plan, sample_points, with_total
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Model
from gammalike.instrument.domain import Domain
from gammalike.instrument.nuisances import Signature
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array, Mask

_TURN = np.array([[0.0, 1.0]])
_ROOT_TWO_PI = np.sqrt(2 * np.pi)
_REACH = 7  # sigmas, beyond which a peak is below 1e-10 of its height
_MOST_TURNS = 20  # enough for a sigma of 3 turns, which is flat already
_WEIGHT_CLASSES = 16  # that stand for all photons' weights in Asimov data and in toys


def wrapped_gaussian(phase: Any, mean: float, sigma: float) -> Numbers:
    r"""A wrapped Gaussian peak of unit area: :math:`\sum_k N(\phi + k; \mu, \sigma)`.

    Parameters
    ----------
    phase : array-like
        In turns.
    mean, sigma : float
        The position and the standard deviation, in turns.

    Returns
    -------
    array
        The density per turn.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.wrapped_gaussian([0.9, 0.1], 0.0, 0.1).round(3)
    array([2.42, 2.42])
    """
    offset = np.asarray(phase) - mean
    offset = offset - np.rint(offset)
    # The offset is within half a turn, so k turns away a peak is at least k - 1 / 2 away.
    widest = abs(sigma) if type(sigma) is float else np.max(np.abs(sigma))
    turns = min(int(0.5 + _REACH * widest), _MOST_TURNS)
    exponent = -0.5 / np.square(sigma)
    peaks = np.exp(exponent * offset**2)
    for k in range(1, turns + 1):
        peaks += np.exp(exponent * (offset + k) ** 2) + np.exp(exponent * (offset - k) ** 2)
    return peaks / (_ROOT_TWO_PI * sigma)


class PulseTemplate(DataCost, EventCost):
    r"""Likelihood of photon phases under a pulse profile, which is normalised for you.

    .. math:: -2 \ln L = -2 \sum_j \ln [w_j f(\phi_j) + 1 - w_j], \qquad \int_0^1 f\, d\phi = 1

    It is 0 for a flat profile.

    Parameters
    ----------
    phases : array-like
        In turns.
    model : callable
        The profile ``f(phase, a, b, ...)`` on 0 to 1, such as a sum of `wrapped_gaussian`.
    weights : array-like, optional
        :math:`w_j`, each photon's probability of coming from the pulsar. Toys keep them.
    mask, name
        As for `CStat`.

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.PulseTemplate([0.95, 0.05, 0.15, 0.05], gl.wrapped_gaussian)
    >>> round(gl.fit(cost, {"mean": 0.1, "sigma": 0.1}).values["mean"], 3)
    0.05
    """

    _public = "density"
    _data = ("phases", "weights", "mask")
    phases: Array
    weights: Array
    mask: Mask | None

    def __init__(
        self,
        phases: ArrayLike,
        model: Function,
        weights: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        name: Sequence[str] | None = None,
    ) -> None:
        self._profile = Model(model)
        self._repeats: Array | None = None  # how many photons each Asimov event stands for
        signature = Signature(self._profile.parameters(name))
        super().__init__(signature, model, None, phases=phases, weights=weights, mask=mask)

    def _load(self, phases: Any, weights: Any, mask: Any) -> None:  # type: ignore[override]
        phases, weights, valid = read_weighted(phases, "phases", weights)
        weights = checks.array(weights, "weights", checks.PROBABILITY)
        self._store(phases=frozen(phases % 1), weights=frozen(weights))
        keep = self._keep(phases.shape, mask, valid)
        if keep is not None and not keep.any():
            raise ValueError("mask must keep some photons")
        used = slice(None) if keep is None else keep
        self._used = self.phases[used], self.weights[used]
        self._domain = Domain(_TURN, self._used[0])

    def _reload(self, assigned: str, data: dict[str, Any]) -> None:
        if self._repeats is not None:
            raise ValueError(f"{assigned} of Asimov data cannot be assigned")
        if assigned == "phases" and np.all(self.weights == 1):
            data["weights"] = None  # so that the number of photons may change
        self._load(**data)

    def density(self, phases: Array, weights: Any, args: Args) -> Array:
        """Return the probability density of the phase, for photons of these weights."""
        area = self._domain.integral(self._positive_profile, args)
        profile = self._profile(phases, args) / np.where(area > 0, area, np.nan)
        return np.asarray(weights * profile + (1 - weights))

    def statistic(self, args: Args) -> float:
        """Return -2 ln L."""
        logs = np.log(self.density(*self._used, args))
        return float(-2 * (logs.sum() if self._repeats is None else logs @ self._repeats))

    def curve(self, args: Args) -> Array:
        """Return the profile's own values, at some of the phases and across the turn."""
        return self._profile(sample_points(self._used[0], _TURN), args)

    @property
    def span(self) -> tuple[float, float]:
        """One turn."""
        return 0.0, 1.0

    def explain(self, args: Args) -> str | None:
        """Name the first phase at which the density is impossible."""
        values = self.density(*self._used, args)
        bad = np.flatnonzero(~(np.isfinite(values) & (values > 0)))
        if not bad.size:
            return None
        return f"the density is {values[bad[0]]:.6g} at phase {self._used[0][bad[0]]:.6g}"

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return a copy with phases drawn at these values; without ``rng``, Asimov phases."""
        other = copy.copy(self)
        if rng is None:
            phases, weights, other._repeats = self._asimov_photons(args)
        else:
            phases, weights = self._random_photons(args, rng)
            other._repeats = None
        other._store(phases=frozen(phases), weights=frozen(weights), mask=None)
        other._used = other.phases, other.weights
        other._valid = None
        return other

    def event_lists(self) -> tuple[Events]:
        """Return the phases that are used, with the density of all photons together."""
        phases, weights = self._used
        density = partial(self._mean_density, np.average(weights, weights=self._repeats))
        is_extended = False
        law = self._domain, density, _unit_area, is_extended
        classes = _weight_classes(weights, self._repeats)
        return (
            _Photons(
                phases,
                self._repeats,
                *law,
                profile=self._profile,
                groups=classes,
                own=partial(self.density, *self._used),
            ),
        )

    def fitted_terms(self, plan: Plan) -> list[Term] | None:
        """Return the photons as the minimiser takes them, each with its own weight."""
        if not self.follows_its_law:
            return None
        repeats = np.ones(len(self._used[0])) if self._repeats is None else self._repeats
        return [Term(EVENTS, (np.append(repeats, repeats.sum()),), self._at_photons)]

    def shares(self, args: Args) -> Array:
        """Return the density of all photons together, across the turn."""
        phases, weights = self._used
        return self.density(sample_points(phases, _TURN), weights.mean(), args)

    def _counted_lists(self) -> tuple[Events]:
        return self.event_lists()

    def _positive_profile(self, phases: Array, args: Args) -> Array:
        """A dip below 0 between two photons must not shrink the area, and so raise all others."""
        return np.maximum(self._profile(phases, args), 0.0)

    def _at_photons(self, args: Args) -> Arrays:
        return with_total(self.density(*self._used, args), 0.0)

    def _mean_density(self, weight: float, phases: Array, args: Args) -> Array:
        return self.density(phases, weight, args)

    def _asimov_photons(self, args: Args) -> tuple[Array, Array, Array]:
        """Return phases, weights and repeats on a grid of nodes and classes of weight."""
        classes = _weight_classes(self._used[1], self._repeats)
        cells = self._domain.integrator.grid(self._profile, args)
        phases, weights = (grid.ravel() for grid in np.meshgrid(cells.nodes[0], classes.weights))
        shares = np.outer(classes.sizes, cells.node_weights()).ravel()
        repeats = shares * self.density(phases, weights, args)
        return phases[repeats > 0], weights[repeats > 0], repeats[repeats > 0]

    def _random_photons(self, args: Args, rng: np.random.Generator) -> tuple[Array, Array]:
        weights = self._used[1]
        if self._repeats is not None:
            number = self._repeats.sum()
            weights = rng.choice(weights, round(number), p=self._repeats / number)
        phases = rng.random(len(weights))
        pulsed = rng.random(len(weights)) < weights
        phases[pulsed] = self._domain.sample(self._profile, args, int(pulsed.sum()), rng)
        return phases, weights

    def _summary(self) -> str:
        return f"{len(self._used[0])} phases"


class _Classes(NamedTuple):
    """Photons in classes of like weight."""

    weights: Array
    sizes: Array


def _weight_classes(weights: Array, repeats: Array | None) -> _Classes:
    """Return classes that keep the sum of squared weights, which measures the information."""
    distinct, members = np.unique(weights, return_inverse=True)
    if len(distinct) > _WEIGHT_CLASSES:
        members = np.ceil(_WEIGHT_CLASSES * weights / distinct[-1]).astype(int)
    repeats = np.ones(len(weights)) if repeats is None else repeats
    sizes: Any = np.bincount(members, repeats)
    squares = np.bincount(members, repeats * weights**2)
    return _Classes(np.sqrt(squares[sizes > 0] / sizes[sizes > 0]), sizes[sizes > 0])


def _unit_area(args: Args) -> float:
    return 1.0


@dataclass(frozen=True, eq=False)
class _Photons(Events):
    """Phases whose density depends on each photon's weight."""

    profile: Model = field(kw_only=True)
    groups: _Classes = field(kw_only=True)
    own: Callable[[Args], Array] = field(kw_only=True)

    def at_own(self, args: Args) -> Arrays:
        """Return the density of each photon, for its own weight."""
        return (self.own(args),)

    def on_nodes(self, nodes: Array, weights: Array) -> Term:
        """Return the law of counts on the nodes, with one row of them for each class."""
        empty = np.zeros(len(self.groups.sizes) * len(weights))
        predict = partial(self._class_means, nodes, weights)
        return Term(Multinomial(self.groups.sizes), (empty,), predict)

    def _class_means(self, nodes: Array, widths: Array, args: Args) -> Arrays:
        shares = widths * self.profile(nodes, args)
        area = shares.sum(axis=-1, keepdims=True)
        shares = shares / np.where(area > 0, area, np.nan)
        pulsed = self.groups.weights[:, None]
        chances = pulsed * shares[..., None, :] + (1 - pulsed) * widths
        means = self.groups.sizes[:, None] * chances
        return (means.reshape(*shares.shape[:-1], -1),)
