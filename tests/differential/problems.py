"""Seeded random problems: `problem(k)` is the same in every run."""

from dataclasses import replace
from itertools import count, islice

import numpy as np

from tests.differential.kinds import least_squares, lines, peaks, periods, spectra
from tests.differential.rewriting import draw_rewriting

SEED = 20_000
REWRITTEN_SHARE = 0.4

# The kinds take turns, so that half of the problems are spectra.
DRAWS = {
    **dict.fromkeys(spectra.MODELS, spectra.draw),
    "peak": peaks.draw,
    "peak in iminuit": peaks.draw,
    "lines in windows": lines.draw,
    "free lines": lines.draw,
    "period": periods.draw,
    "least squares": least_squares.draw,
}
KINDS = list(DRAWS)


def numbers_of(kinds, first, size, turns=KINDS):
    """The first so many numbers of these kinds, from `first` on."""
    return list(islice((k for k in count(first) if turns[k % len(turns)] in kinds), size))


def problem(number):
    rng = np.random.default_rng([SEED, number])
    kind = KINDS[number % len(KINDS)]
    drawn = replace(DRAWS[kind](rng, kind), number=number)
    if rng.random() < REWRITTEN_SHARE:
        drawn = replace(drawn, rewriting=draw_rewriting(rng, drawn))
    return with_calls(rng, drawn)


def with_calls(rng, drawn):
    left_out = {*drawn.ambiguous, *drawn.rewriting.mixed}
    names = [name for name in drawn.free if name not in left_out]
    pair = rng.choice(names, 2, replace=False).tolist() if len(names) > 1 else []
    return replace(
        drawn,
        interval_of=str(rng.choice(names)),
        limit_of=str(rng.choice(names)),
        contour_of=tuple(pair),
    )
