"""Any cost or sum of costs on other data."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias

import iminuit.cost
import numpy as np

from gammalike.cost._iminuit import with_own_data
from gammalike.cost.adapters.convert import why_no_law
from gammalike.cost.base import Cost
from gammalike.cost.errors import Whitening
from gammalike.cost.pieces import Foreign, Piece
from gammalike.cost.pool import Pool
from gammalike.cost.sum import Sum
from gammalike.inputs import checks
from gammalike.laws import GAUSSIAN, Arrays, Term
from gammalike.numerics.arrays import Args, Array

Placed: TypeAlias = tuple[Term, list[int]]
"""A term, and the positions of its parameters."""


def redraw(total: Sum, args: Args, rng: np.random.Generator | None) -> Sum:
    """Return the sum with all its data drawn at these values; without ``rng``, Asimov data.

    Auxiliary measurements are repeated too, a shared one once.
    """
    truth = dict(zip(total.parameters, args, strict=True))
    with np.errstate(all="ignore"):
        measured = {name: m.redrawn(truth[name], rng) for name, m in total.measurements.items()}
        runs = _pooled_runs(total, args, rng)
        terms = [
            runs[id(term)].pop() if id(term) in runs else _redraw(term, own, rng)
            for term, own in total.split(args)
        ]
        return Sum(*(t.remeasured(measured) if isinstance(t, Cost) else t for t in terms))


def terms_of(total: Sum) -> list[Placed] | None:
    """Return the sum as data, predictions and laws, up to a constant, if all of it is binned."""
    terms = [(binned_term(piece), piece.at) for piece in total.pieces() if piece.at]
    return None if any(term is None for term, _ in terms) else terms  # type: ignore[return-value]


def binned_term(piece: Piece) -> Term | None:
    """Return a piece as a term, if it is binned or is one of iminuit's constraints."""
    cost = piece.function.cost if isinstance(piece.function, Foreign) else None
    if not isinstance(cost, iminuit.cost.NormalConstraint):
        return piece.term
    predict = partial(_whitened, Whitening(_root(cost)).weights)
    return Term(GAUSSIAN, predict(cost.value.tolist()), predict)


def _pooled_runs(total: Sum, args: Args, rng: np.random.Generator | None) -> dict[int, list[Any]]:
    """Return new counts for the runs that share their groups, by each run's id."""
    runs: dict[int, list[Any]] = {}
    for pool, at in total.parts():
        if isinstance(pool, Pool):
            for run, drawn in pool.simulated_runs([args[i] for i in at], rng):
                runs.setdefault(id(run), []).append(drawn)  # a sum may hold one run twice
    return runs


def _whitened(weights: Array, args: Args) -> Arrays:
    return (sum(value * row for value, row in zip(args, weights, strict=True)),)


def _root(constraint: iminuit.cost.NormalConstraint) -> Array:
    """Return the Cholesky factor of a constraint's covariance, however that was given."""
    given = np.asarray(constraint.covariance, dtype=float)
    return checks.cholesky(given if given.ndim == 2 else np.diag(given), "NormalConstraint's error")


def _redraw(term: Any, args: Args, rng: np.random.Generator | None) -> Any:
    if isinstance(term, Cost):
        return term.simulate(args, rng)
    if isinstance(term, iminuit.cost.Constant):
        return term
    if not isinstance(term, iminuit.cost.NormalConstraint):
        raise TypeError(f"{type(term).__name__} cannot be simulated: {why_no_law(term)}")
    other: Any = with_own_data(term)
    noise = np.zeros(len(args)) if rng is None else rng.standard_normal(len(args))
    other.value = args + _root(term) @ noise
    return other
