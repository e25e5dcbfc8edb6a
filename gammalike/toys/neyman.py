"""The Neyman construction with likelihood-ratio ordering, for any cost."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gammalike.fitting.fit import as_fit
from gammalike.fitting.likelihood import Likelihood
from gammalike.fitting.objective import FitError
from gammalike.fitting.profile import from_lowest
from gammalike.fitting.result import Fit
from gammalike.inference.hypothesis import Hypothesis
from gammalike.inference.quantities import Question
from gammalike.inputs import checks
from gammalike.inputs.checks import Seed
from gammalike.limits.bounded import Bounded
from gammalike.results import Interval, open_note
from gammalike.stats.significance import Level, level
from gammalike.toys.engine.experiment import Experiment
from gammalike.toys.engine.ratio import Ratio, reaches
from gammalike.toys.engine.weak import refuse_undetermined
from gammalike.toys.runs import Columns, run, toy_count

_STEP = 0.1  # of the walk towards the best fit, in asymptotic sigmas
_BISECTIONS = 6  # of that step, which leave an error below that of the toys
_TRIAL_VALUES = 40  # about
_FEWEST_IN_TAIL = 20  # toys, without which no value can be judged
_STAGES = (25, 5, 1)  # a value is first judged with a 25th of the toys, and so on
_CLEAR = 3.5  # standard deviations from the level, at which no more toys are drawn


def interval(
    fit: Any,
    name: str,
    cl: float | None = None,
    *,
    sigma: float | None = None,
    n: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Interval:
    r"""Build the unified interval of Feldman and Cousins with toys, with nuisances profiled.

    A value :math:`\theta` is accepted if more than :math:`1 - \mathrm{cl}` of the toys reach the
    data's :math:`\mathrm{TS}(\theta)`. They are drawn with the other parameters fitted at
    :math:`\theta`. The ends are the outermost accepted values, and a signal is bounded at 0.

    Parameters
    ----------
    fit : Fit or Minuit
        The fit, which is left untouched.
    name : str
        The parameter.
    cl, sigma : float, optional
        The level, 68.27 % by default.
    n, rng, n_jobs
        As for `null_distribution`, with up to ``n`` toys for each of some 40 trial values.

    Returns
    -------
    Interval
        Its notes give the statistical error of the ends.

    Examples
    --------
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(4, background=3), {"signal": 1})
    >>> ends = gl.toys.interval(fit, "signal", cl=0.9, rng=1)
    >>> ends.lower, abs(ends.upper - 5.6) < 0.2  # the exact construction gives 5.60
    (0.0, True)
    """
    fit = as_fit(fit)
    chosen = level(cl, sigma, 2)
    experiment = Experiment(fit.objective, fit.point)
    refuse_undetermined(experiment)
    n = experiment.count(n, 10_000)
    toy_count(n * _TRIAL_VALUES)
    fewest = np.ceil(_FEWEST_IN_TAIL / (1 - chosen.cl))
    if n < fewest:
        raise ValueError(f"n must be at least {fewest:.0f} at this level")
    fit.objective.free_index(name)
    question = Question.of(fit, name, Bounded())
    generator = checks.generator(rng)

    def construct(best: Fit) -> Interval:
        belt = _Belt(question.quantity.likelihood(best), chosen, n, generator, n_jobs)
        lower = float(belt.end(-1))
        upper = float(belt.end(1))
        return Interval(
            name=name,
            lower=lower,
            upper=upper,
            best=best.values[name],
            cl=chosen.cl,
            method="feldman-cousins by toys",
            notes=(*best.caveats, *question.notes, *belt.notes(lower, upper)),
        )

    return from_lowest(question.fit, construct)


@dataclass
class _Belt:
    """Tests trial values of one parameter with toys."""

    likelihood: Likelihood
    level: Level
    n: int
    rng: np.random.Generator
    n_jobs: int | None
    toys: int = 0
    failed: int = 0

    def accepts(self, value: float) -> bool:
        """Test one value, with fewer toys while the answer is clear."""
        tail = 1 - self.level.cl
        hypothesis = Hypothesis.of(self.likelihood.fit, {self.likelihood.held.name: value})
        if np.isinf(hypothesis.ts):
            return False
        ratio = Ratio(hypothesis)
        fewest = int(_FEWEST_IN_TAIL / tail)
        hits = drawn = 0
        for total in sorted({min(max(self.n // share, fewest), self.n) for share in _STAGES}):
            ts = self._draw(ratio, total - drawn)
            hits += reaches(ts, ratio.observed).sum()
            drawn = total
            if np.isnan(ts).mean() > tail / 2:
                raise FitError(f"too many toys fail at {value:.4g}; give bounds with limits=")
            if abs(hits - tail * drawn) > _CLEAR * np.sqrt(drawn * tail * (1 - tail)):
                break
        return bool(hits > tail * drawn)

    def _draw(self, ratio: Ratio, n: int) -> Any:
        done = run([partial(_ts, ratio)], ratio.experiment.chunk, n, self.rng, self.n_jobs)
        if done.notes:
            raise KeyboardInterrupt  # half a belt is no result
        ts = done.columns["ts"]
        self.toys += len(ts)
        self.failed += int(np.isnan(ts).sum())
        return ts

    def end(self, side: int) -> float:
        """Walk in from well outside, since discrete counts can leave gaps, and then bisect."""
        best: float = self.likelihood.best
        z = self.level.z + 1
        outer: float = self.likelihood.reach(z, side)
        while np.isinf(outer) and z > self.level.z:  # the profile levels off
            z -= 0.25
            outer = self.likelihood.reach(z, side)
        while np.isfinite(outer) and outer != best and self.accepts(outer):
            z += 0.5
            previous, outer = outer, self.likelihood.reach(z, side)
            if outer == previous:
                return float(outer)  # a bound
        if np.isinf(outer) or outer == best:
            return float(outer)
        inner: float = best
        for value in np.linspace(outer, best, int(z / _STEP))[1:-1].tolist():
            if self.accepts(value):
                inner = value
                break
            outer = value
        for _ in range(_BISECTIONS):
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if self.accepts(middle) else (inner, middle)
        return (inner + outer) / 2

    def notes(self, lower: float, upper: float) -> list[str]:
        """Return the precision, and anything that went wrong."""
        cl = self.level.cl
        z = self.level.z
        # The binomial error of the level, over the density of the Gaussian at z, relative to z.
        error = np.sqrt(cl * (1 - cl) / self.n * np.pi / 2) * np.exp(z * z / 2) / z
        notes = [
            f"{self.toys} toys fix each end to about {100 * error:.2g} % of its distance from best"
        ]
        if self.failed:
            notes.append(
                f"the {self.failed} failed toys count as extreme, which widens the interval"
            )
        ends = {"lower": lower, "upper": upper}
        return notes + [open_note(end, z * z) for end, value in ends.items() if np.isinf(value)]


def _ts(ratio: Ratio, size: int, rng: np.random.Generator) -> Columns:
    return {"ts": ratio.simulate(size, rng).ts}
