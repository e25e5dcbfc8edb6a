"""How each cost draws itself in ``visualize``."""

from typing import Any, NamedTuple

import numpy as np

from gammalike.astro.timing.template import PulseTemplate
from gammalike.cost.adapters.histograms import Histogram
from gammalike.cost.adapters.squares import Squares
from gammalike.cost.adapters.unbinned import EventList
from gammalike.cost.base import draw
from gammalike.cost.binned import Binned
from gammalike.cost.chi2 import Chi2
from gammalike.cost.counts import Counts
from gammalike.cost.events import Events, distribution_function
from gammalike.cost.sum import Sum
from gammalike.cost.tabulated import Tabulated
from gammalike.cost.unbinned import Unbinned
from gammalike.cost.unbinned_onoff import UnbinnedOnOff
from gammalike.instrument.bins import spans_decades
from gammalike.numerics.arrays import Args, Array
from gammalike.plot.style import BLUE, ORANGE, axes, point_style, whole_ticks
from gammalike.stats.kernels import cstat


@draw.register(Sum)
def _panels(total: Sum, args: Args, ax: Any) -> None:
    """Draw each term in a panel of its own, in place of the axes."""
    from matplotlib import pyplot as plt

    shown = [(term, own) for term, own in total.split(args) if hasattr(term, "visualize")]
    columns = int(np.ceil(np.sqrt(len(shown))))
    rows = int(np.ceil(len(shown) / columns))
    outer = axes(ax)
    figure = outer.figure
    grid = outer.get_subplotspec().subgridspec(rows, columns)
    outer.remove()
    for i, (term, own) in enumerate(shown):
        plt.sca(figure.add_subplot(grid[i]))
        term.visualize(own)


@draw.register(Counts)
def _counts(cost: Counts, args: Args, ax: Any) -> None:
    ax = axes(ax)
    with np.errstate(all="ignore"):
        mean = cost.term().means(args)[0]
        background = mean - cost.signal(args)
    counts = cost.term().data[0]
    _bins(ax, cost, counts, np.sqrt(counts), mean, background)


@draw.register(Histogram)
def _adapted_counts(cost: Histogram, args: Args, ax: Any) -> None:
    with np.errstate(all="ignore"):
        mean = cost.predicted(args)
    _bins(axes(ax), cost, *cost.measured(), mean, 0 * mean)


def _bins(
    ax: Any, cost: Binned, counts: Array, errors: Array, mean: Array, background: Array
) -> None:
    low, middle, high = cost.axis()
    steps = np.column_stack([low, high]).ravel()
    ax.plot(steps, np.repeat(mean, 2), color=BLUE, label="model", zorder=3)
    if background.any():
        ax.plot(steps, np.repeat(background, 2), "--", color=ORANGE, label="background")
    ax.errorbar(middle, counts, errors, fmt="ok", label="data", **point_style(counts))
    ax.set(xscale="log" if spans_decades(low, high) else "linear", ylabel="counts")
    whole_ticks(ax, steps)


def error_bars(cost: Chi2) -> tuple[Array, Array, Array, Any]:
    """Return `Chi2.points`, with arrows of half their height in place of the limits' errors."""
    x, y, errors, is_limit = cost.points()
    return x, y, np.where(is_limit, [y / 2, 0 * y], errors), is_limit


@draw.register(Chi2)
def _points(cost: Chi2, args: Args, ax: Any) -> None:
    model = cost.prediction(args)[slice(None) if cost.mask is None else cost.mask]
    _errors_and_model(axes(ax), *error_bars(cost), model)


@draw.register(Squares)
def _adapted_points(cost: Squares, args: Args, ax: Any) -> None:
    _errors_and_model(axes(ax), cost.axis()[1], *cost.measured(), False, cost.predicted(args))


def _errors_and_model(
    ax: Any, x: Array, y: Array, errors: Array, is_limit: Any, model: Array
) -> None:
    order = np.argsort(x)
    ax.plot(x[order], model[order], color=BLUE, label="model")
    ax.errorbar(x, y, errors, uplims=is_limit, fmt="ok", markersize=4, label="data")
    if spans_decades(x, x) and spans_decades(y, y):
        ax.set(xscale="log", yscale="log")
    whole_ticks(ax, x)


@draw.register(Tabulated)
def _table(cost: Tabulated, args: Args, ax: Any) -> None:
    ax = axes(ax)
    first, *_ = ax.plot(cost.values.T, cost.delta_ts.T, ".-k")
    first.set_label("table")
    for k, value in enumerate(np.atleast_1d(cost.predicted(args))):
        ax.axvline(value, color=BLUE, label=None if k else "model")
    ax.set_ylabel("-2 ln L")


@draw.register(Unbinned)
def _events(cost: Unbinned, args: Args, ax: Any, bins: int = 30) -> None:
    _histogram(cost.event_lists()[0], args, axes(ax), bins)


@draw.register(EventList)
def _adapted_events(cost: EventList, args: Args, ax: Any, bins: int = 30) -> None:
    if cost.has_domain:
        _histogram(cost.event_lists()[0], args, axes(ax), bins)
        return
    from matplotlib import pyplot as plt

    plt.sca(axes(ax))
    cost.exported().visualize(cost.call.own_arguments(args), bins=bins)


@draw.register(UnbinnedOnOff)
def _on_events(cost: UnbinnedOnOff, args: Args, ax: Any) -> None:
    _events(cost.on, args, ax)


@draw.register(PulseTemplate)
def _phases(cost: PulseTemplate, args: Args, ax: Any, bins: int = 50) -> None:
    _histogram(cost.event_lists()[0], args, axes(ax), bins)


def _histogram(observed: Events, args: Args, ax: Any, bins: int) -> None:
    draw_histogram(histogram_of(observed, args, bins), ax)


class EventHistogram(NamedTuple):
    """Events in bins of their first coordinate, with the prediction."""

    edges: Array
    middle: Array
    counts: Array
    expected: Array
    is_logarithmic: bool

    @property
    def pulls(self) -> Array:
        """The signed root of each bin's CSTAT."""
        return np.asarray(
            np.sign(self.counts - self.expected) * np.sqrt(cstat(self.counts, self.expected))
        )


def histogram_of(observed: Events, args: Args, bins: int = 30) -> EventHistogram:
    """Bin a list of events, and what its model expects."""
    with np.errstate(all="ignore"):
        asimov = observed.redrawn(args, None)
    events = np.atleast_2d(observed.x)[0]
    repeats = observed.repeats
    nodes = np.atleast_2d(asimov.x)[0]
    weights = np.asarray(asimov.repeats)
    bounds = observed.domain.bounds[0]
    seen = (events.min(), events.max()) if events.size and repeats is None else (0.0, 1.0)
    low, high = np.where(np.isfinite(bounds), bounds, seen)
    logarithmic = spans_decades(low, high)
    edges = (np.geomspace if logarithmic else np.linspace)(low, max(high, low), bins + 1)
    counts = np.histogram(events, edges, weights=repeats)[0]
    expected = np.zeros(bins)
    if weights.size:
        expected = np.diff(distribution_function(edges, nodes, weights)) * weights.sum()
    middle = np.sqrt(edges[:-1] * edges[1:]) if logarithmic else (edges[:-1] + edges[1:]) / 2
    return EventHistogram(edges, middle, counts, expected, logarithmic)


def draw_histogram(binned: EventHistogram, ax: Any) -> None:
    """Draw binned events and their prediction."""
    ax.stairs(binned.expected, binned.edges, color=BLUE, label="model", baseline=None)
    errors = np.sqrt(binned.counts)
    ax.errorbar(binned.middle, binned.counts, errors, fmt="ok", markersize=4, label="data")
    ax.set(xscale="log" if binned.is_logarithmic else "linear", ylabel="events")
