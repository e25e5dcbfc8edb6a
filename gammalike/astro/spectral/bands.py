"""Counts spectra cut into energy bands, in each of which one factor scales the signal."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gammalike.astro.runs import Run, distinct
from gammalike.astro.slices import Channels, Cut, efficiency_of
from gammalike.cost.profiled import Profiled
from gammalike.fitting.result import Fit
from gammalike.instrument import grouping
from gammalike.numerics.arrays import Array

_STEEPEST = 10  # a spectrum with a larger index between a band's centre and edge vanishes there
_CLEAR_BIAS = 0.25  # errors of the ON counts


@dataclass(frozen=True, eq=False)
class Band:
    """The channels of one band, with the spectrum that a factor, the norm, scales.

    Attributes
    ----------
    parts : list of (Run, mask)
        Each run that has channels in the band, with those.
    index : float
        That of the power law which stands in for the runs' own spectrum, or else NaN.
    """

    low: float
    high: float
    parts: list[Cut]
    index: float = np.nan

    @property
    def energy(self) -> float:
        """The geometric mean of the edges."""
        return float(np.sqrt(self.low * self.high))

    @cached_property
    def signals(self) -> list[Array]:
        """For each run, the counts in its channels at a norm of 1."""
        if np.isnan(self.index):
            return [run.signal[keep] for run, keep in self.parts]
        per_flux = [run.power_law(self.index)[keep] for run, keep in self.parts]
        total = sum(counts.sum() for counts in per_flux)
        return [counts / total for counts in per_flux]

    @cached_property
    def flux(self) -> float:
        """The differential flux at `energy` that a norm of 1 stands for."""
        if np.isnan(self.index):
            return self.fitted_flux
        total = sum(run.power_law(self.index)[keep].sum() for run, keep in self.parts)
        return float(self.energy**-self.index / total)

    @cached_property
    def fitted_flux(self) -> float:
        """The runs' own spectrum at `energy`; if their amplitudes differ, the mean by exposure."""
        fluxes = [float(run.flux(np.array([self.energy]))[0]) for run, _ in self.parts]
        if len(set(fluxes)) == 1:
            return fluxes[0]
        shape = self.parts[int(np.argmax(fluxes))][0]
        exposures = [run.counts(shape.part, run.x)[keep].sum() for run, keep in self.parts]
        return float(np.average(fluxes, weights=exposures)) if any(exposures) else max(fluxes)

    def relative_flux(self, run: Run) -> float:
        """Return a run's flux over the band's, which is 1 unless it has an amplitude of its own."""
        if not np.isnan(self.index):
            return 1.0
        return float(run.flux(np.array([self.energy]))[0]) / self.fitted_flux

    @np.errstate(all="ignore")
    def local_indices(self, x: Array | None = None) -> Array:
        """Return the spectrum's index from the centre to either edge, for any parameters."""
        energy = np.array([self.low or self.high / 4, self.energy or self.high / 2, self.high])
        flux = sum(run.flux(energy, x) for run in distinct([run for run, _ in self.parts]))
        return np.asarray(-np.diff(np.log(flux)) / np.diff(np.log(energy)))

    @property
    def halves(self) -> Array:
        """The shares of the signal's counts below and above `energy`."""
        pairs = zip(self.parts, self.signals, strict=True)
        offsets = [
            (np.sign(run.centres[keep] / self.energy - 1), signal) for (run, keep), signal in pairs
        ]
        above = sum(signal @ (1 + side) / 2 for side, signal in offsets)
        share = above / sum(signal.sum() for signal in self.signals)
        return np.array([1 - share, share])

    @property
    def has_vanished(self) -> bool:
        """Whether the runs' own spectrum is all but zero in a part of the band."""
        has_counts = sum(signal.sum() for signal in self.signals) > 0
        return not (has_counts and np.all(np.abs(self.local_indices()) < _STEEPEST))

    def channels(
        self, fit: Fit, factors: Sequence[str], profiled: Container[int] = ()
    ) -> list[tuple[Channels, list[Cut]]]:
        """Return the channels of runs that are alike, with the errors of some of their factors."""
        alike: dict[Hashable, list[int]] = {}
        for k, (run, _) in enumerate(self.parts):
            measured = [run.setting.measured.get(name) for name in factors]
            key = type(run.cost), self._min_off(run), run.factor("background_scale"), *measured
            alike.setdefault(key, []).append(k)
        found = []
        for number, members in enumerate(alike.values()):
            cuts = [self.parts[k] for k in members]
            run, _ = cuts[0]
            options = {"min_off": self._min_off(run)} if isinstance(run.cost, Profiled) else {}
            channels = Channels.of(cuts, [self.signals[k] for k in members], **options)
            before = [i for i in run.before if i not in profiled]
            efficiency = efficiency_of(fit, cuts, factors, f"factor {number}", before)
            found.append((channels.uncertain_by(efficiency, run), cuts))
        return found

    def _min_off(self, run: Run) -> Any:
        """Merge if the whole fit did, or if the band alone would be clearly biased."""
        if not isinstance(run.cost, Profiled):
            return None
        if run.cost.min_off != "auto":
            return run.cost.min_off
        return "auto" if self._is_sparse else 0

    @cached_property
    def _is_sparse(self) -> bool:
        if self.parts[0][0].merges_bins:
            return True
        parts = [(run.cost, keep[run.used]) for run, keep in self.parts]
        by_kind: dict[type, list[grouping.Channels]] = {}
        for cost, keep in parts:
            if isinstance(cost, Profiled):
                by_kind.setdefault(type(cost), []).append(cost.channels().take(keep))
        joined = map(grouping.Channels.joined, by_kind.values())
        return any(own.hidden() > _CLEAR_BIAS * np.sqrt(own.n_on.sum() + 1) for own in joined)


def assumed_notes(bands: Sequence[Band], index: float) -> list[str]:
    """Say in which bands a power law stands in for the spectrum, if in any."""
    assumed = [f"{band.energy:.4g}" for band in bands if not np.isnan(band.index)]
    if not assumed:
        return []
    return [
        f"at energy {', '.join(assumed)}, the shape vanishes or is hardly known, so a "
        f"power law of index {index:g} is assumed"
    ]


def expected_edges(runs: Sequence[Run], min_sigma: float) -> Array:
    """Return the edges of the narrowest bands in which the fitted model expects a significance.

    The observed one would bias them. The last band takes what is left.
    """
    centres = np.concatenate([run.centres[run.used] for run in runs])
    places, which = np.unique(centres.astype(np.float32), return_inverse=True)
    edges, total = [-np.inf], 0.0
    expected = np.bincount(which, np.concatenate([_expected_ts(run) for run in runs]))
    for k, ts in enumerate(expected[:-1]):
        total += ts
        if total >= min_sigma**2:
            edges.append((float(places[k]) + float(places[k + 1])) / 2)
            total = 0.0
    return np.array([*edges, np.inf])


def _expected_ts(run: Run) -> Array:
    """Return the TS of each used channel's Asimov counts."""
    options = {"min_off": 0} if isinstance(run.cost, Profiled) else {}
    channels = Channels.of([(run, run.used)], [run.signal[run.used]], **options)
    channels.options["background_scale"] = run.setting.values["background_scale"]
    term = channels.cost().term()
    return np.asarray(term.law.statistic(term.toy_means([1.0]), term.predict([0.0])))


def cut_into_bands(runs: Sequence[Run], edges: Array) -> list[Band]:
    """Give each used channel to the band that holds its centre. A band may be left without any."""
    bands = [_band(runs, low, high) for low, high in pairwise(edges.tolist())]
    if not any(band.parts for band in bands):
        raise ValueError(
            f"edges run from {edges[0]:.4g} to {edges[-1]:.4g}, where there is no channel that "
            "is used"
        )
    return [band if band.parts else _between_neighbours(bands, k) for k, band in enumerate(bands)]


def _between_neighbours(bands: list[Band], k: int) -> Band:
    """Return a band without data, made to adjoin the channels on either side where it can."""
    band = bands[k]
    low = bands[k - 1].high if k > 0 else band.low
    high = bands[k + 1].low if k + 1 < len(bands) else band.high
    return replace(band, low=low, high=high) if low < high else band


def _band(runs: Sequence[Run], low: float, high: float) -> Band:
    parts = [(run, (run.centres >= low) & (run.centres < high) & run.used) for run in runs]
    parts = [(run, keep) for run, keep in parts if np.any(keep & run.is_exposed)]
    if not parts:
        return Band(low, high, parts)
    first = min(run.cost.x.edges[:-1][keep][0] for run, keep in parts)
    last = max(run.cost.x.edges[1:][keep][-1] for run, keep in parts)
    return Band(float(first), float(last), parts)
