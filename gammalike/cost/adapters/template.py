"""iminuit's ``Template``."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Self

import iminuit.cost
import numpy as np

from gammalike.cost._iminuit import components_of, method_of, with_components
from gammalike.cost.adapters import template_law
from gammalike.cost.adapters.bins import Differences, edges_of
from gammalike.cost.adapters.histograms import Histogram, above_rounding
from gammalike.cost.adapters.template_law import FiniteTemplates, Shape
from gammalike.instrument.bins import Bins
from gammalike.laws import Arrays, Term
from gammalike.numerics.arrays import Args, Array

_METHODS: dict[Any, template_law.Method] = {
    iminuit.cost.template_chi2_da: template_law.poisson_entries,
    iminuit.cost.template_chi2_jsc: template_law.gaussian_scale,
    iminuit.cost.template_nll_asy: template_law.marginalised,
}


class Templates(Histogram):
    """Counts as a sum of simulated templates, and of any parametric components."""

    _is_expected: Any = True  # the bins for which a parametric component expects anything

    def filled_at(self, args: Args) -> Self:
        """Return a copy without the bins for which nothing is predicted at these values."""
        other = copy.copy(self)
        other._is_expected = self._bins.scatter(self._predict(args)[-1], 0.0) > 0
        other._load()
        return other

    def _load(self) -> None:  # type: ignore[override]
        templates = {}
        models = []
        position = 0
        for first, second in components_of(self._cost):
            if callable(first):
                own = slice(position, position + second)
                models.append((own, Differences(first, edges_of(self._cost))))
                position += second
            else:
                templates[position] = np.array([first, second], float)
                position += 1
        # iminuit ignores the bins for which nothing is predicted.
        is_filled = np.any([values > 0 for values, _ in templates.values()], axis=0)
        is_filled = is_filled | (bool(models) & self._is_expected)
        self._ignored = int(np.sum(self._read_counts() > 0))
        counts = self._read_counts(is_filled)
        self._ignored -= int(np.sum(counts > 0))

        shapes = {i: Shape.of(*self._bins.select(both)) for i, both in templates.items()}
        method = _METHODS[method_of(self._cost)]
        self._law = FiniteTemplates(method, tuple(shapes.values()), self._scale, bool(models))
        self._predict = _Prediction(shapes, models, self._bins, self._scale)
        entries = (shape.entries for shape in shapes.values())
        self._term = Term(self._law, (counts, *entries), self._predict)

    @property
    def notes(self) -> tuple[str, ...]:
        """Whether counts are left out."""
        note = f"the counts in {self._ignored} of the bins are ignored, as no template fills those"
        return (note,) if self._ignored else ()

    def curve(self, args: Args) -> Array:
        """Return the prediction in the used bins."""
        return above_rounding(self._predict(args)[-1])

    def simulate(self, args: Args, rng: np.random.Generator | None) -> Self:
        """Return the cost of new counts and new templates; without ``rng``, the expected ones."""
        means = self._term.toy_means(args)
        counts, *entries = means if rng is None else self._law.draw(means, rng)
        redrawn = iter(zip(self._law.shapes, entries, strict=True))
        components = [
            given if callable(given[0]) else self._template_with(given, *next(redrawn))
            for given in components_of(self._cost)
        ]
        return type(self)(with_components(self._with_counts(counts), components), self._call)

    def _template_with(self, given: Any, shape: Shape, entries: Array) -> tuple[Array, Array]:
        """Return a template's contents and variances in all bins, for other entries."""
        values, variances = shape.with_entries(entries)
        norm = shape.norm(entries)
        scatter = self._bins.scatter
        return scatter(values, given[0] / norm), scatter(variances, given[1] / norm**2)

    def _pulls(self, args: Args) -> Array:
        data = self._term.data
        prediction = self._term.predict(args)
        sign = np.sign(data[0] - self._law.toy_means(data, prediction)[0])
        return np.asarray(sign * np.sqrt(np.abs(self._law.deviances(data, prediction))))


@dataclass(frozen=True, eq=False)
class _Prediction:
    """The yield of each template, and then all that is expected."""

    shapes: dict[int, Shape]
    models: list[tuple[slice, Differences]]
    bins: Bins
    scale: Array

    def __call__(self, args: Args) -> Arrays:
        total = sum(args[i] * shape.values for i, shape in self.shapes.items())
        for own, content in self.models:
            total = total + np.maximum(self.bins.select(content(args[own])), 0.0)
        every_bin = np.ones(len(self.scale))
        return *(args[i] * every_bin for i in self.shapes), total * self.scale
