"""The first random problems. `python -m tests.differential` runs them all, and times them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from iminuit import Minuit
from pytest import approx

from tests.differential import summary, toys
from tests.differential.calls import RIGHT, WRONG, Attempt, Minimum, Region
from tests.differential.judge import Verdict, judge, verdicts_on
from tests.differential.kinds.peaks import PeakLikelihood
from tests.differential.problems import KINDS, numbers_of, problem
from tests.differential.reference import Reference
from tests.differential.rewriting import Rewriting, draw_rewriting
from tests.support import slow

HARD = {
    9074: "a cutoff whose limit on the amplitude lies far along a bent valley",
    20050: "a weak wave whose depth has a bound at 0",
    20163: "a break between the points of a coarse grid",
    20246: "a profile whose amplitude drops to 0 beyond the valley",
    20325: "lines that swap their labels",
    30366: "a model that reuses its output, with as many events as nodes",
    60076: "a first grid that ends on an irregular point",
    60121: "a null fit that starts from a fit that has run off",
    60570: "a peak beside a run-off whose cost is far lower",
}


@pytest.mark.parametrize("number", [*range(5), *slow(range(5, 3 * len(KINDS))), *HARD])
def test_no_answer_is_wrong(number):
    drawn = problem(number)
    wrong = [str(verdict) for verdict in judge(drawn) if verdict.outcome == WRONG]
    assert not wrong, "\n".join([repr(drawn), *wrong])


@pytest.mark.parametrize("number", [0, *slow(range(1, len(toys.KINDS)))], ids=toys.KINDS)
def test_toys_agree_with_a_short_loop(number):
    assert not toys.differing(toys.compare(number, 20))


def every_form(drawn):
    """The problem in its plain form, and in each way in which it can be rewritten."""
    rng = np.random.default_rng(drawn.number)
    found = {}
    while len(found) < len(drawn.rewritings):
        rewriting = draw_rewriting(rng, drawn)
        found[rewriting.way] = rewriting
    return [replace(drawn, rewriting=rewriting) for rewriting in (Rewriting(), *found.values())]


@pytest.mark.parametrize("number", range(2 * len(KINDS)))
def test_the_reference_likelihood_is_the_cost_however_it_is_written(number):
    drawn = problem(number)
    truth = np.array(list(drawn.truth.values()))
    points = truth * np.random.default_rng(number).lognormal(0, 0.1, (3, truth.size))
    for form in every_form(drawn):
        cost = form.cost
        for point, expected in zip(points, drawn.likelihood()(points), strict=True):
            plain = dict(zip(drawn.truth, point, strict=True))
            written = form.rewriting.written_point(plain)
            assert form.rewriting.plain_point(written) == approx(plain, rel=1e-9, abs=0)
            value = cost(*(written[name] for name in Minuit(cost, **written).parameters))
            assert value - form.cost_offset == approx(expected, rel=2e-5, abs=2e-3), form.rewriting


def first_peak():
    """The first peak that is clear, and whose width has no limits."""
    peaks = map(problem, numbers_of(["peak"], 0, 100))
    return next(p for p in peaks if p.is_unlimited("width") and p.truth["signal"] > 50)


def verdict_on(drawn, values, **others):
    """The verdict on the last of some made-up answers, which rest on a fit at these values."""
    fval = drawn.likelihood()(np.array([list(values.values())]))[0]
    results = {"fit": Minimum(None, fval, values), **others}
    return verdicts_on(drawn, {call: Attempt(0, result) for call, result in results.items()})[-1]


def test_a_wrong_answer_has_its_size():
    drawn = replace(first_peak(), rewriting=Rewriting(), interval_of="rate")
    minuit = Minuit(drawn.cost, **drawn.truth).migrad().minos("rate")
    best = minuit.values.to_dict()
    errors = np.array([minuit.merrors["rate"].lower, minuit.merrors["rate"].upper])
    assert verdict_on(drawn, best).outcome == RIGHT
    gap = drawn.cost(*drawn.truth.values()) - minuit.fval
    assert verdict_on(drawn, drawn.truth).size == approx(gap, abs=0.01)
    for factor, size in ((1, 0), (0.5, 0.75), (1.5, 1.25)):
        interval = Region(best["rate"] + factor * errors, has_other_pieces=False)
        assert verdict_on(drawn, best, interval=interval).size == approx(size, rel=0.1)


def test_a_spike_is_wrong_unless_it_is_far_lower():
    drawn = first_peak()
    reference = Reference(drawn)
    assert reference.best.values["width"] == approx(drawn.truth["width"], rel=0.5)
    on_one_event = drawn.truth | {"signal": 1, "background": drawn.events.size}
    on_one_event["mean"] = drawn.events[0]
    spikes = [reference.at(on_one_event | {"width": 10.0**-k}) for k in range(5, 250)]
    lower = [spike for spike in spikes if spike.cost < reference.best.cost - 1]
    assert verdict_on(drawn, lower[0].values).outcome == WRONG
    assert verdict_on(drawn, lower[-1].values).outcome == RIGHT


def test_a_negative_density_is_no_regular_minimum():
    likelihood = PeakLikelihood(first_peak())
    dip = np.array([[-20, 100, 1, 0.01, 1]])
    assert likelihood.is_spike(dip)[0] and not likelihood.is_regular(dip)[0]


def test_the_edge_of_a_plausible_range_holds_no_minimum():
    drawn = problem(KINDS.index("least squares"))
    likelihood = drawn.likelihood()
    likelihood.plausible["a"] = (drawn.truth["a"] * 2, drawn.truth["a"] * 3)
    names = ("number", "truth", "start", "fixed", "nuisances", "bounds", "is_unlimited")
    narrowed = SimpleNamespace(**{name: getattr(drawn, name) for name in names})
    narrowed.likelihood = lambda: likelihood
    assert Reference(narrowed).best is None
    limited = replace(drawn, limits=drawn.limits | {"a": likelihood.plausible["a"]})
    assert Reference(limited).best.values["a"] == approx(drawn.truth["a"] * 2)


def test_when_a_run_has_passed():
    right = Verdict(0, "peak", "fit", RIGHT, "", size=0, seconds=0.1, source_ts=100)
    wrong = replace(right, outcome=WRONG, size=0.5)
    assert summary.has_passed([right] * 998 + [wrong, replace(wrong, size=5, source_ts=10)])
    assert not summary.has_passed([right] * 996 + [wrong] * 4)
    assert not summary.has_passed([right] * 999 + [replace(wrong, size=1.5)])
    assert not summary.has_passed([right] * 999 + [replace(right, seconds=6)])
