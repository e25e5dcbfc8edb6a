"""What `CStat` and `OnOff` share: a signal in bins, beside a background."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gammalike.cost.binned import Binned
from gammalike.inputs import checks
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function
from gammalike.instrument.bins import Bins, spans_decades
from gammalike.instrument.folding import Folded, Sampled, Source
from gammalike.instrument.nuisances import ONE, Factor
from gammalike.instrument.response import Response
from gammalike.laws import Arrays
from gammalike.numerics.arrays import Args, Array, Mask


class CountPrediction:
    """A signal times its efficiency, and a background or an alpha times its scale."""

    def __init__(
        self, source: Sampled | Folded, efficiency: Factor, background: Array, scale: Factor
    ) -> None:
        self.source = source
        self.efficiency = efficiency
        self.background = background
        self.scale = scale
        self.signal = source.counts if efficiency == ONE else self._scaled_signal
        """The signal counts."""

    def _scaled_signal(self, args: Args) -> Array:
        return self.efficiency.times(self.source.counts(args), args)

    def __call__(self, args: Args) -> Arrays:
        """Return the parts that the law takes."""
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """Equal for predictions that can be `joined`."""
        folding = self.source.key
        return folding and (folding, self.efficiency, self.scale, self.background.size > 0)

    def joined(self, others: Sequence[CountPrediction]) -> CountPrediction:
        """Return the prediction for the bins of all, with the model folded once."""
        assert isinstance(self.source, Folded)
        source = self.source.joined([other.source for other in others])
        background = np.concatenate([part.background for part in (self, *others)])
        return type(self)(source, self.efficiency, background, self.scale)


class Counts(Binned):
    """A cost for counts in bins."""

    x: Any
    _columns: tuple[str, ...]
    _predict: CountPrediction
    _follows_energy_unit = True

    def __init__(
        self,
        source: Source,
        scale: Factor,
        model: Function | None,
        grad: Function | None,
        **data: Any,
    ) -> None:
        self._source = source
        self._scale = scale
        super().__init__(source.signature, model, grad, **data)

    def signal(self, args: Args) -> Array:
        """Return the expected signal counts in each bin or group that is used."""
        return self._predict.signal(args)

    def curve(self, args: Args) -> Array:
        """Return the model's own values across the data."""
        return self._predict.source.curve(args)

    @property
    def span(self) -> tuple[float, float] | None:
        """The range of the used bins' coordinate."""
        if isinstance(self.x, Response):
            low, _, high = self.axis()
            return float(low.min()), float(high.max())
        first_axis = self.x[0] if isinstance(self.x, tuple) else self.x
        return range_of(first_axis, self._bins.shape)

    def factors(self) -> dict[str, Any]:
        """Return the efficiency and the background's scale, each as a number or a measurement."""
        given = {"efficiency": self._source.efficiency, "background_scale": self._scale}
        measured = [self._measurements.get(name) for name in self.parameters]
        return {name: factor(measured) for name, factor in given.items()}

    def factor_values(self, args: Args) -> dict[str, float]:
        """Return the efficiency, the background's scale and the energy scale at these values."""
        return {
            "efficiency": self._source.efficiency(args),
            "background_scale": self._scale(args),
            "energy_scale": self._source.energy_scale(args),
        }

    def columns(self) -> dict[str, Array]:
        """Return the data of each bin, by the name of their argument."""
        return {name: getattr(self, name) for name in self._columns}

    def measured_background(self) -> tuple[Array, Array]:
        """Return each bin's measured background and its error, before any scale."""
        raise NotImplementedError

    def modelled_background(self) -> Callable[[Args], Array] | None:
        """Return what gives the counts of the background's model in every bin, if it has one."""
        return None

    def parts(self, args: Args) -> tuple[Array, Array]:
        """Return the signal counts and what describes the background, in every bin."""
        raise NotImplementedError

    def axis(self) -> tuple[Array, Array, Array]:
        """Return the start, middle and end of each used bin or group."""
        kept = self._bins.kept()
        first: Any = self._bins.per_group(np.minimum, kept)
        last: Any = self._bins.per_group(np.maximum, kept)
        if isinstance(self.x, Response):
            low, high = self.x.edges[first], self.x.edges[last + 1]
            return low, np.sqrt(low * high) if spans_decades(low, high) else (low + high) / 2, high
        if len(self._bins.shape) == 1 and getattr(self.x, "shape", None) == self._bins.shape:
            return self.x[first], (self.x[first] + self.x[last]) / 2, self.x[last]
        return first - 0.5, (first + last) / 2, last + 0.5

    def _prediction_in(self, bins: Bins, kind: type[CountPrediction], background: Array) -> Any:
        """Store the bins and their prediction, and return the latter."""
        signal = self._source.signal(self.x, bins, self._model_units)
        self._bins = bins
        self._predict = kind(signal, self._source.efficiency, background, self._scale)
        return self._predict

    def _signal_per_bin(self, args: Args) -> Array:
        with np.errstate(all="ignore"):
            signal = self._source.signal(self.x, Bins(self._bins.shape), self._model_units)
            counts = signal.counts(args)
        return np.reshape(self._source.efficiency.times(counts, args), self._bins.shape)

    def gradient_for(self, args: Args, slopes: Array) -> Array:
        """Return a statistic's derivatives for the parameters, from those for the signal."""
        assert self._model_grad is not None
        rows = self._predict.source.gradient(self._model_grad, args)
        return self._source.efficiency.times(rows @ slopes, args)

    def _model_gradient(self, args: Args) -> Array:
        return self.gradient_for(args, self._slopes(args))


def range_of(x: Array | None, shape: tuple[int, ...]) -> tuple[float, float] | None:
    """Return the range of coordinates, or of their first row if they have several per bin."""
    if x is None:
        return None
    first = x[0] if x.ndim > len(shape) else x
    finite = first[np.isfinite(first)]
    return (float(finite.min()), float(finite.max())) if finite.size else None


def read_counts(value: Any, name: str) -> tuple[Array, Mask | None]:
    """Return checked counts from an array or a UHI histogram."""
    values, keep = checks.masked(value, name, checks.NON_NEGATIVE)
    return frozen(values), keep
