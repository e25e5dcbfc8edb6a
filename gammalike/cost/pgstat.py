"""Poisson counts over a background with Gaussian errors, which is profiled in each bin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.counts import read_counts
from gammalike.cost.profiled import Profiled
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function
from gammalike.instrument.folding import Source
from gammalike.instrument.grouping import GaussianChannels
from gammalike.instrument.nuisances import Nuisance
from gammalike.laws import GAUSSIAN, POISSON, Arrays, Gaussian, Law, Poisson, profiled_variance
from gammalike.numerics.arrays import Args, Array
from gammalike.stats import kernels

_LEAST_RELATIVE_ERROR = 1e-8  # stands in for an error of 0, and is not felt below 1e12 counts


class GaussianBackground(Law):
    """Counts and a background estimate, given ``(error, signal)``, with the background profiled.

    The estimate is in units of its error.
    """

    counts_events = True
    profiles_nuisance = True

    def statistic(self, data: Arrays, prediction: Arrays) -> Array:
        """Return PGSTAT."""
        return kernels.pgstat_deviance(*data, *prediction)

    def derivatives(self, data: Arrays, prediction: Arrays) -> tuple[Arrays, Arrays]:
        """Return slopes and weights; the profiled background is stationary, so it adds none."""
        error, signal = prediction
        mean, background = self.means(data, prediction)
        (slope,), _ = POISSON.derivatives(data, (mean,))
        # A negative signal can pin the mean at 0, and then it moves the background instead.
        is_pinned = (mean == 0) & (signal < 0)
        slope = np.where(is_pinned, 2 * (data[1] - background) / error, slope)
        _, (weight,) = POISSON.derivatives(data, (mean + error**2,))
        return (slope * background, slope), (weight * background, weight)

    def means(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return the means of the counts and of the estimate."""
        return kernels.pgstat_means(*data, *prediction)

    def sample(self, mean: Array, rng: np.random.Generator) -> Array:
        """Draw counts."""
        return POISSON.sample(mean, rng)

    def draw(self, means: Arrays, rng: np.random.Generator) -> Arrays:
        """Draw counts and estimates."""
        counts, estimate = means
        return self.sample(counts, rng), GAUSSIAN.sample(estimate, rng)

    def rarity(self, data: Arrays, prediction: Arrays) -> Array:
        """Return 1 / mean, plus a term for a background within few errors of its bound at 0."""
        error, _ = prediction
        mean, background = self.means(data, prediction)
        share = error**2 / (mean + error**2 + kernels.TINY)
        return np.asarray(1 / mean + share / (background**2 + kernels.TINY))

    def residual_variance(self, data: Arrays, prediction: Arrays) -> Arrays:
        """Return mean + error^2, and its relative variance."""
        return profiled_variance(self.means(data, prediction)[0], prediction[0] ** 2, 0.0)

    def family_of(self, part: int) -> Poisson | Gaussian:
        """Return the family of the counts or of the estimate."""
        return GAUSSIAN if part else POISSON


GAUSSIAN_BACKGROUND = GaussianBackground()


class PGStat(Profiled):
    r"""Likelihood of counts over a Gaussian background, measured from the saturated model.

    .. math:: -2 \ln L = \sum_i \min_{b \ge 0}\; C(n_i,\; \epsilon\, s_i + k\, b)
              + (b - B_i)^2 / \sigma_i^2

    where :math:`C` is `cstat`. It suits a background that was fitted or modelled, as for a burst.
    A negative :math:`B_i` is allowed, and the least that its second term can be is taken off.

    Parameters
    ----------
    counts : array-like or histogram
        Counts :math:`n_i`, with the background in them.
    background, error : float or array-like
        :math:`B_i`, the estimated background among these counts, and its standard deviation. The
        bins' errors are taken as independent. Give a shared one as ``background_scale``.
    x, model, efficiency, background_scale, energy_scale, mask, grad, name
        As for `CStat`.
    min_off : "auto" or float
        As for `OnOff`. An estimate is worth :math:`(B / \sigma)^2` OFF counts.

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.PGStat(25, background=9, error=2), {"signal": 10})
    >>> round(fit.values["signal"], 1), round(fit.errors["signal"] ** 2)
    (16.0, 29)
    """

    _data = ("counts", "background", "error", "x", "min_off", "mask")
    _columns = ("counts", "background", "error")
    counts: Array
    background: Array
    error: Array
    _law = GAUSSIAN_BACKGROUND
    _kind = GaussianChannels

    def __init__(
        self,
        counts: Any,
        background: ArrayLike,
        error: ArrayLike,
        x: Any = None,
        model: Function | None = None,
        *,
        min_off: float | Literal["auto"] = "auto",
        efficiency: Nuisance = 1.0,
        background_scale: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        mask: ArrayLike | None = None,
        grad: Function | None = None,
        name: Sequence[str] | None = None,
    ) -> None:
        source = Source(model, name)
        source.add_nuisances(efficiency, energy_scale)
        scale = source.signature.add("background_scale", background_scale)
        data = {"counts": counts, "background": background, "error": error, "x": x}
        super().__init__(source, scale, model, grad, min_off=min_off, mask=mask, **data)

    def _load(  # type: ignore[override]
        self, counts: Any, background: Any, error: Any, x: Any, min_off: Any, mask: Any
    ) -> None:
        counts, keep_counts = read_counts(counts, "counts")
        background, keep_background = checks.masked(background, "background")
        error, keep_error = checks.masked(error, "error", checks.NON_NEGATIVE)
        shape = counts.shape
        background = checks.to_shape(frozen(background), "background", shape)
        error = checks.to_shape(frozen(error), "error", shape)
        is_possible = (background >= 0) | (error > 0)
        checks.require(is_possible, "background", "non-negative where error is 0", background)
        x = self._source.read_x(x, shape)
        self._store(counts=counts, background=background, error=error, x=x)
        bins = self._kept_bins(shape, mask, keep_counts, keep_background, keep_error)
        self._group(bins, min_off)

    @staticmethod
    def read_columns(columns: dict[str, Array]) -> Arrays:
        """Return the counts, the background in units of its error, and that error."""
        background = columns["background"]
        error = np.asarray(np.maximum(columns["error"], _LEAST_RELATIVE_ERROR * background))
        return columns["counts"], np.asarray(background / (error + kernels.TINY)), error

    @staticmethod
    def as_columns(n_on: Array, measured: Array, alpha: Array) -> dict[str, Array]:
        """Invert `read_columns`."""
        return {"counts": n_on, "background": measured * alpha, "error": alpha}

    def measured_background(self) -> tuple[Array, Array]:
        """Return each bin's measured background and its error, before any scale."""
        return self.background, self.error

    def parts(self, args: Args) -> tuple[Array, Array]:
        """Return the signal counts and the scaled estimate of the background in every bin."""
        return self._signal_per_bin(args), self._scale.times(self.background, args)
