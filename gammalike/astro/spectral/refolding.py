"""Flux points as a cost, through which another spectrum is folded band by band.

A band counts photons that migration drew from other energies. So its likelihood is one of its
predicted counts, and taking it for the flux at the band's centre makes errors too small.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from gammalike.astro.spectral.bands import Band
from gammalike.cost.tabulated import Tabulated
from gammalike.counting.factors import factor_of
from gammalike.inputs.model import Function
from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import Folded
from gammalike.instrument.nuisances import Flux
from gammalike.laws import POISSON, Arrays, Term
from gammalike.numerics.arrays import Args, Array
from gammalike.results import Result, result
from gammalike.stats.measurements import Measurement

_FELT = 0.1  # the share by which a common background may add to the variance of a fit, unheeded
_FEW_COUNTS = np.r_[0, np.geomspace(1e-3, 100, 400)]  # the signals at which WSTAT may be biased


@result
class BandLikelihoods(Result):
    """What `FluxPoints.cost` needs, with a row for each band that has data.

    Attributes
    ----------
    values, delta_ts : tuple of arrays
        Fluxes, from 0 to far above the best, and the rise of -2 ln L at each.
    true_edges, matrix : array
        A spectrum's integrals over these true bins, times the matrix, give each band's flux.
    is_correlated : bool
        Whether the bands share an uncertain background or component that matters.
    channels : array
        One column for each channel: its band's row, its signal counts per flux of that band, the
        variance of its excess without that signal, and its ON counts.
    """

    energy: Array
    values: tuple[Array, ...]
    delta_ts: tuple[Array, ...]
    true_edges: Array
    matrix: Array
    is_correlated: bool
    channels: Any = None

    @classmethod
    def of(
        cls,
        bands: Sequence[Band],
        norms: Sequence[float],
        tables: Sequence[tuple[Array, Array]],
        has_others: bool,
    ) -> BandLikelihoods:
        """Collect the bands, whose signals are about ``norms``, with their likelihood tables."""
        runs = {run for band in bands for run, _ in band.parts}
        edges = np.unique(np.concatenate([run.true_edges for run in runs]))
        pairs = list(zip(bands, norms, strict=True))
        shifts = [_background_shifts(*pair) for pair in pairs]
        return cls(
            energy=np.array([band.energy for band in bands]),
            values=tuple(values for values, _ in tables),
            delta_ts=tuple(rises for _, rises in tables),
            true_edges=edges,
            matrix=np.column_stack([_column(*pair, edges) for pair in pairs]),
            is_correlated=has_others or _shared_variance(shifts) > _FELT,
            channels=np.hstack([_channels(band, row) for row, band in enumerate(bands)]),
        )


def _channels(band: Band, row: int) -> Array:
    """Return a band's part of `BandLikelihoods.channels`."""
    parts = []
    for (run, keep), signal in zip(band.parts, band.signals, strict=True):
        counts, *_ = run.cost.columns().values()
        noise = run.rest + run.background_variance
        parts.append([np.full(len(signal), row), signal / band.flux, noise[keep], counts[keep]])
    return np.hstack(parts)


def without_off_bias(n_on: float, alpha: float, signal: Array) -> Array:
    r"""Return what to add to WSTAT in a bin without OFF counts, for its slope to average 0.

    WSTAT takes some of the ON counts :math:`n` for background while they are over
    :math:`t = s (1 + \alpha) / \alpha`. So where there is none, the slope of ln L falls short by
    :math:`1 - E[\min(n, t)] / s` on average. The outcomes with :math:`n < t` make that up.
    """
    s = (_FEW_COUNTS[1:] + _FEW_COUNTS[:-1]) / 2
    most = s * (1 + alpha) / alpha
    below = scipy.special.pdtr(np.floor(most), s)
    further_below = np.nan_to_num(scipy.special.pdtr(np.floor(most) - 1, s))
    shortfall = 1 - further_below - (1 - below) * most / s
    gains = np.cumsum(shortfall / below * (n_on < most) * np.diff(_FEW_COUNTS))
    return np.asarray(-2 * np.interp(signal, _FEW_COUNTS, np.r_[0, gains]))


def _weights(band: Band, norm: float) -> list[Array]:
    """Return how much a count in each channel moves the band's best norm."""
    scores = [
        signal / (norm * signal + run.rest[keep] + run.background_variance[keep] + 1e-300)
        for (run, keep), signal in zip(band.parts, band.signals, strict=True)
    ]
    information = sum(score @ signal for score, signal in zip(scores, band.signals, strict=True))
    return [score / information for score in scores]


def _column(band: Band, norm: float, edges: Array) -> Array:
    """Return the band's flux per integral flux in each true bin."""
    column = np.zeros(len(edges) - 1)
    centres = (edges[:-1] + edges[1:]) / 2
    for (run, keep), weight in zip(band.parts, _weights(band, norm), strict=True):
        per_channel = np.zeros(len(keep))
        per_channel[keep] = weight * band.relative_flux(run)
        padded = np.r_[0.0, run.per_true_bin(per_channel), 0.0]
        column += padded[np.searchsorted(run.true_edges, centres)]
    return column * band.flux


def _background_shifts(band: Band, norm: float) -> dict[Measurement, float]:
    """Return by how many statistical errors one sigma of each uncertain background moves a band."""
    shifts: dict[Measurement, float] = {}
    variance = 0.0
    for (run, keep), weight, signal in zip(
        band.parts, _weights(band, norm), band.signals, strict=True
    ):
        variance += float(weight**2 @ (run.background_variance[keep] + norm * signal))
        scale = run.factor("background_scale")
        if isinstance(scale, Measurement):
            shift = float(weight @ run.background[keep]) * getattr(factor_of(scale), "spread", 0.0)
            shifts[scale] = shifts.get(scale, 0.0) + shift
    return {scale: shift / np.sqrt(variance) for scale, shift in shifts.items() if shift}


def _shared_variance(shifts: Sequence[dict[Measurement, float]]) -> float:
    """Return the variance of the bands' mean that is lost by taking them as independent."""
    lost = 0.0
    for scale in {scale for own in shifts for scale in own}:
        each = np.array([own.get(scale, 0.0) for own in shifts])
        lost += each.sum() ** 2 - each @ each
    return lost / len(shifts)


@dataclass(frozen=True, eq=False)
class _InBands:
    """A spectrum as the flux that each band would find for it."""

    folded: Folded

    def __call__(self, energy: Array, args: Args) -> Array:
        return self.folded.counts(args)


class Refolded(Tabulated):
    """The likelihoods of bands, as a cost of any spectrum."""

    _data = Tabulated._data

    def __init__(self, bands: BandLikelihoods, model: Function, **options: Any) -> None:
        self._bands = bands
        super().__init__(bands.values, bands.delta_ts, bands.energy, model, **options)

    @property
    def span(self) -> tuple[float, float]:
        """The range of the bands' energies."""
        return float(self._bands.energy.min()), float(self._bands.energy.max())

    def signal(self, args: Args) -> Array | None:
        """Return the signal counts in the bands' channels, which give a limit its floor."""
        if self._bands.channels is None:
            return None
        rows, per_flux, _, _ = self._bands.channels
        return np.asarray(per_flux * self._predict(args)[rows.astype(int)])

    def at_events(self) -> Term | None:
        """Return the channels' counts, which the correction of a limit changes."""
        if self._bands.channels is None:
            return None
        _, _, noise, counts = self._bands.channels

        def variances(args: Args) -> Arrays:
            return (self.signal(args) + noise,)

        return Term(POISSON, (counts,), variances)

    def nodes(self, args: Args) -> Term | None:
        """Return the same, since counts are added in those channels too."""
        return self.at_events()

    def _load(self, *args: Any, **data: Any) -> None:
        super()._load(*args, **data)
        bands = self._bands
        flux = Flux(self._function, self._model_size)
        unit = np.ones(len(bands.matrix))
        folded = Folded(flux, bands.true_edges, bands.matrix, unit, Bins(bands.energy.shape))
        self._function = _InBands(folded)  # type: ignore[assignment]
