"""Whether a fit knows a spectrum's shape in a band well enough for a flux point to rest on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gammalike.astro.spectral.bands import Band
from gammalike.astro.spectral.flux_ends import SHAPELESS_TS
from gammalike.fitting.derivatives import scoring
from gammalike.fitting.descent import forward_steps
from gammalike.fitting.result import Fit
from gammalike.numerics.arrays import Array, moved

_VAGUE_INDEX = 1.0  # with a larger error of the index in a band, any usual index is as good a guess
_SLIGHT = 0.01  # of an error; a long step would depend on how the shape is parametrised
_FLAT = 1e-10  # the curvature that stands in for none


class _Trial(NamedTuple):
    """Two points on either side of the best fit, and the share of an error by which they are."""

    below: Array
    above: Array
    share: float


def with_known_shapes(
    bands: list[Band], fit: Fit, x: Array, positions: list[int], index: float
) -> list[Band]:
    """Return the bands, with a power law in those where the fitted shape will not do."""
    trials = _slightly_away(fit, x, positions)
    return [
        replace(band, index=index) if band.parts and _lacks_shape(band, trials) else band
        for band in bands
    ]


def is_shapeless(fit: Fit, positions: list[int]) -> bool:
    """Whether a spectrum has a free shape, and is too faint to show it."""
    if not (shapes := _shapes_among(fit, positions)):
        return False
    rises = [fit.ts_of(i) for i in positions if np.isfinite(fit.ts_of(i))]
    return bool(
        np.isinf(fit.point.steps[shapes]).all() or max(rises, default=np.inf) < SHAPELESS_TS
    )


def _shapes_among(fit: Fit, positions: list[int]) -> list[int]:
    return [i for i in positions if fit.objective.free[i] and not fit.objective.roles[i].is_alone]


def _slightly_away(fit: Fit, x: Array, positions: list[int]) -> list[_Trial] | None:
    """Return a trial for each direction of the errors; None if a shape is not known."""
    objective = fit.objective
    if not (shapes := _shapes_among(fit, positions)):
        return []
    if is_shapeless(fit, positions):
        return None
    shapes = [i for i in shapes if np.isfinite(fit.point.steps[i])]  # the others change no band
    errors, correlation = _errors_without_bounds(fit, shapes)
    variances, axes = np.linalg.eigh(correlation)
    directions = (axes * np.sqrt(np.abs(variances))).T
    trials = []
    for direction in directions:
        # Along a flat direction, even a slight share of the error would be a long way.
        share = _SLIGHT / max(np.abs(errors * direction / fit.point.steps[shapes]).max(), 1.0)
        shift = moved(0 * x, shapes, share * errors * direction)
        trials.append(_Trial(objective.clip(x - shift), objective.clip(x + shift), share))
    return trials


def _errors_without_bounds(fit: Fit, shapes: list[int]) -> tuple[Array, Array]:
    """Return errors and correlations from the Fisher information, which holds on a bound too."""
    objective = fit.objective
    x, _, steps = fit.point
    used = objective.free & np.isfinite(steps)
    held = objective.fixing(np.flatnonzero(~used))
    with objective.in_use():
        taken = forward_steps(held, x[:, None], np.where(used, steps, 1.0)[:, None])
        model = scoring(held, x[:, None], taken).cleaned().rescaled(steps[used, None] / taken[used])
    curvatures, axes = np.linalg.eigh(model.curvature[..., 0])
    root = np.zeros((len(steps), used.sum()))
    root[used] = axes / np.sqrt(np.maximum(curvatures, _FLAT))
    lengths = np.linalg.norm(root[shapes], axis=1)
    rows = root[shapes] / lengths[:, None]
    return lengths * steps[shapes], rows @ rows.T


def _lacks_shape(band: Band, trials: list[_Trial] | None) -> bool:
    """Whether the fitted spectrum vanishes in a band, or its index there is hardly known."""
    if trials is None or band.has_vanished:
        return True
    best = band.local_indices()
    changes = [
        np.fmax(*(np.abs(band.local_indices(x) - best) for x in pair)) / share
        for *pair, share in trials
    ]
    errors = np.sqrt(sum(change**2 for change in changes) + 0 * best)
    # The centre of a wide band is far from its counts, so the index has a long lever there.
    lever = max(np.log(band.high / band.low) / 2, 1.0) if band.low > 0 else 1.0
    return not errors @ band.halves * lever <= _VAGUE_INDEX
