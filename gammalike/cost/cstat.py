"""Poisson counts over a known or modelled background."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gammalike.cost.counts import CountPrediction, Counts, read_counts
from gammalike.inputs import checks
from gammalike.inputs.adapted import Parameter
from gammalike.inputs.frozen import frozen
from gammalike.inputs.model import Function, Model, Units, own_parameters
from gammalike.instrument.bins import Bins
from gammalike.instrument.folding import Folded, Sampled, Source, folding
from gammalike.instrument.nuisances import Factor, Flux, Nuisance
from gammalike.instrument.response import Response
from gammalike.laws import POISSON, Arrays, Term
from gammalike.numerics.arrays import Args, Array
from gammalike.stats.measurements import Measurement


class CStat(Counts):
    r"""Poisson likelihood of counts in bins, measured from the saturated model.

    .. math:: -2 \ln L = \sum_i C(n_i,\; \epsilon\, s_i + k\, b_i)

    where :math:`C` is `cstat`. The cost is infinite where a prediction is negative.

    Parameters
    ----------
    counts : array-like or histogram
        Counts :math:`n_i` of any shape, or an unweighted UHI histogram.
    x : array-like or Response, optional
        With an array, ``model(x, ...)`` returns the signal counts :math:`s_i`. With a `Response`,
        the model is a differential flux.
    model : callable, optional
        ``f(x, a, b, ...)``. Without one, the parameter ``signal`` is the signal in each bin.
    background : array-like, measurement or callable
        Known background counts :math:`b_i`, or one measurement of the background in each bin. Or a
        model ``f(x, c, d, ...)`` of the counts, whose parameters are fitted too and are no signals.
        With a `Response`, that gives counts per unit of observed energy, and is not folded.
    efficiency, background_scale, energy_scale : float or measurement
        :math:`\epsilon`, :math:`k`, and the factor by which measured energies are too high. A
        `Normal`, `LogNormal` or `Binomial` makes it a constrained parameter.
    mask : array-like of bool, optional
        True keeps a bin.
    grad : callable, optional
        Like the model, but returning one row of derivatives per parameter.
    name, background_name : sequence of str, optional
        Other names for the parameters of the model, and of the background's.

    See Also
    --------
    OnOff, PGStat, Response

    Examples
    --------
    >>> import gammalike as gl
    >>> from iminuit import Minuit
    >>> m = Minuit(gl.CStat(25, background=9), signal=10).migrad().hesse()
    >>> round(m.values["signal"], 1), round(m.errors["signal"], 1)
    (16.0, 5.0)
    """

    _data: tuple[str, ...] = ("counts", "x", "background", "mask")
    _columns = ("counts", "background")
    counts: Array
    background: Array
    model_size: int
    _model_of_background: Model | None = None

    def __init__(
        self,
        counts: Any,
        x: Any = None,
        model: Function | None = None,
        *,
        background: ArrayLike | Measurement | Function = 0.0,
        efficiency: Nuisance = 1.0,
        background_scale: Nuisance = 1.0,
        energy_scale: Nuisance = 1.0,
        mask: ArrayLike | None = None,
        grad: Function | None = None,
        name: Sequence[str] | None = None,
        background_name: Sequence[str] | None = None,
    ) -> None:
        source = Source(model, name)
        self._store(model_size=source.size)
        if callable(background) and not isinstance(background, Measurement):
            if grad is not None or x is None:
                raise ValueError("a model of the background needs x, and takes no grad")
            self._model_of_background = Model(background, label="background")
            self._own = source.signature.add_background(self._model_of_background, background_name)
            self._store(background_parameters=tuple(source.signature.parameters)[self._own])
            self._store(has_background_model=True)
            background, self._data = 0.0, ("counts", "x", "mask")
        elif background_name is not None:
            raise TypeError("background_name needs a background that is a model")
        source.add_nuisances(efficiency, energy_scale)
        if isinstance(background, Measurement):
            if isinstance(background_scale, Measurement):
                raise ValueError("background is a measurement, so background_scale cannot be one")
            # The measured parameter scales a known background of `background_scale` counts.
            scale = source.signature.add("background", background, checks.FINITE)
            checks.scalar(scale.value, "background", checks.NON_NEGATIVE)
            background = background_scale
            self._data = ("counts", "x", "mask")
        else:
            scale = source.signature.add("background_scale", background_scale)
        data = {"counts": counts, "x": x, "background": background, "mask": mask}
        super().__init__(source, scale, model, grad, **data)

    def _load(self, counts: Any, x: Any, mask: Any, background: Any = None) -> None:  # type: ignore[override]
        counts, keep_counts = read_counts(counts, "counts")
        background = self.background if background is None else background
        known, keep_known = checks.masked(background, "background", checks.NON_NEGATIVE)
        if self._scale.position is not None and not (known.any() or self._model_of_background):
            raise ValueError("background_scale has nothing to scale: give background as well")
        self._store(
            counts=counts,
            x=self._source.read_x(x, counts.shape),
            background=checks.to_shape(frozen(known), "background", counts.shape),
        )
        bins = self._kept_bins(counts.shape, mask, keep_counts, keep_known)
        used = np.ascontiguousarray(bins.select(self.background)) if known.any() else np.empty(0)
        predict = self._prediction_in(bins, _Mean, used)
        if self._model_of_background:
            self._modelled = self._background_in(bins)
            predict = _WithModelled(predict, self._modelled)
        self._term = Term(POISSON, (bins.select(counts),), predict)

    def _background_in(self, bins: Bins) -> _Modelled:
        assert self._model_of_background is not None
        model, size = self._model_of_background, self._own.stop - self._own.start
        model = Model(model.function, label=model.label, units=Units(self.energy_unit, self.x_unit))
        if not isinstance(self.x, Response):
            return _Modelled(Sampled(model, size, self.x, bins), self._own, self._scale)
        return _Modelled(
            folding(Flux(model, size), Response(self.x.edges), bins), self._own, self._scale
        )

    @cached_property
    def _takes_array(self) -> bool:
        return super()._takes_array and not self._model_of_background

    @property
    def model_parameters(self) -> dict[str, Parameter]:
        """What model objects said of their parameters, for the signal and the background."""
        background = self._model_of_background
        own = own_parameters(background and background.function)
        return super().model_parameters | dict(zip(self.background_parameters, own, strict=False))

    def curve(self, args: Args) -> Array:
        """Return the values of the model across the data, and then those of the background's."""
        if not self._model_of_background:
            return super().curve(args)
        return np.concatenate([super().curve(args), self._modelled.source.curve(args[self._own])])

    def modelled_background(self) -> Callable[[Args], Array] | None:
        """Return what gives the counts of the background's model in every bin, if it has one."""
        return self._background_in(Bins(self._bins.shape)) if self._model_of_background else None

    def prediction(self, values: Any) -> Array:
        """Return the expected counts, signal and background, in every bin."""
        signal, background = self.parts(self.arguments(values))
        return signal + background

    def measured_background(self) -> tuple[Array, Array]:
        """Return each bin's measured background and its error, before any scale."""
        if self._model_of_background:
            raise TypeError("this needs a background that is known or measured, not a model of it")
        return self.background, np.zeros_like(self.background)

    def parts(self, args: Args) -> tuple[Array, Array]:
        """Return the signal and the background counts in every bin."""
        if modelled := self.modelled_background():
            return self._signal_per_bin(args), np.reshape(modelled(args), self._bins.shape)
        return self._signal_per_bin(args), self._scale.times(self.background, args)

    def _redraw(self, args: Args, rng: np.random.Generator | None) -> Arrays:
        (counts,) = self._term.draw(args, rng)
        self._store(counts=frozen(self._bins.scatter(counts, 0.0)))
        self._valid = self.mask  # the other bins hold no data now
        return (counts,)


class _Mean(CountPrediction):
    """The Poisson mean. An empty ``background`` spares adding zeros."""

    def __call__(self, args: Args) -> Arrays:
        if not self.background.size:
            return (self.signal(args),)
        return (self.signal(args) + self.scale.times(self.background, args),)


@dataclass(frozen=True, eq=False)
class _Modelled:
    """The counts of a background's model, from all the parameters of its cost."""

    source: Sampled | Folded
    own: slice
    scale: Factor

    def __call__(self, args: Args) -> Array:
        return self.scale.times(self.source.counts(args[self.own]), args)


@dataclass(frozen=True, eq=False)
class _WithModelled:
    """The Poisson mean with such a background."""

    mean: _Mean
    background: _Modelled

    def __call__(self, args: Args) -> Arrays:
        background = np.array(self.background(args))  # a model may reuse its output array
        return (self.mean.signal(args) + background,)
