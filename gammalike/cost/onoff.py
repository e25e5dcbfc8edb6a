"""ON and OFF counts, with the background of each bin profiled."""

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
from gammalike.instrument.grouping import (
    Channels,
)
from gammalike.instrument.nuisances import Nuisance
from gammalike.laws import PROFILED_BACKGROUND, Arrays
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.measurements import Measurement


class OnOff(Profiled):
    r"""Likelihood of ON and OFF counts (WSTAT), measured from the saturated model.

    .. math:: -2 \ln L = \sum_i W(n_{\mathrm{on},i},\; n_{\mathrm{off},i},\; k\,\alpha_i,\;
              \epsilon\, s_i)

    where :math:`W` is `wstat`.

    Parameters
    ----------
    n_on, n_off : array-like or histogram
        Counts in the ON and OFF regions, of one shape.
    alpha : float or array-like
        ON exposure over OFF exposure.
    x, model, efficiency, background_scale, energy_scale, mask, grad, name
        As for `CStat`. ``background_scale`` is the way to give an uncertain alpha.
    min_off : "auto" or float
        Plain WSTAT, which 0 gives, is biased when bins without OFF counts hide much background.
        "auto" then merges neighbours of like alpha until each group has 3 OFF counts, in a sum
        across its runs. A number merges along the last axis to that many, whatever the alpha.

    See Also
    --------
    Counting, CStat, UnbinnedOnOff

    Examples
    --------
    >>> import gammalike as gl
    >>> from iminuit import Minuit
    >>> cost = gl.OnOff(21, 20, 0.25, efficiency=gl.Normal(1.0, 0.3))
    >>> m = Minuit(cost, signal=10, efficiency=1).migrad()
    >>> round(m.values["signal"]), round(gl.wilks(m, {"signal": 0}).significance, 2)
    (16, 4.44)
    """

    _data = ("n_on", "n_off", "alpha", "x", "min_off", "mask")
    _columns = ("n_on", "n_off", "alpha")
    n_on: Array
    n_off: Array
    alpha: Array
    _law = PROFILED_BACKGROUND
    _kind = Channels

    def __init__(
        self,
        n_on: Any,
        n_off: Any,
        alpha: ArrayLike,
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
        data = {"n_on": n_on, "n_off": n_off, "alpha": alpha, "x": x}
        super().__init__(source, scale, model, grad, min_off=min_off, mask=mask, **data)

    def _load(self, n_on: Any, n_off: Any, alpha: Any, x: Any, min_off: Any, mask: Any) -> None:  # type: ignore[override]
        n_on, keep_on = read_counts(n_on, "n_on")
        n_off, keep_off = read_counts(n_off, "n_off")
        if isinstance(alpha, Measurement):
            raise TypeError("alpha takes numbers; give its relative error as background_scale")
        alpha, keep_alpha = checks.masked(alpha, "alpha", checks.POSITIVE)
        shape = n_on.shape
        if n_off.shape != shape:
            raise ValueError(f"n_on has shape {shape}, but n_off has shape {n_off.shape}")
        alpha = checks.to_shape(frozen(alpha), "alpha", shape)
        self._store(n_on=n_on, n_off=n_off, alpha=alpha, x=self._source.read_x(x, shape))
        self._group(self._kept_bins(shape, mask, keep_on, keep_off, keep_alpha), min_off)

    @staticmethod
    def read_columns(columns: dict[str, Array]) -> Arrays:
        """Return the three arrays in order."""
        return columns["n_on"], columns["n_off"], columns["alpha"]

    @staticmethod
    def as_columns(n_on: Array, measured: Array, alpha: Array) -> dict[str, Array]:
        """Return the three arrays by name."""
        return {"n_on": n_on, "n_off": measured, "alpha": alpha}

    def measured_background(self) -> tuple[Array, Array]:
        """Return each bin's measured background and its error, before any scale."""
        return self.alpha * self.n_off, self.alpha * np.sqrt(np.maximum(self.n_off, 1))

    def parts(self, args: Args) -> tuple[Array, Array]:
        """Return the signal counts and the scaled alpha in every bin."""
        return self._signal_per_bin(args), self._scale.times(self.alpha, args)
