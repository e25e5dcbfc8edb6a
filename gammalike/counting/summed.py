"""Binned counts summed into one counting experiment."""

from typing import Any

import numpy as np

from gammalike.cost.cstat import CStat
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.cost.sum import NoData, Sum
from gammalike.counting.counting import Counting
from gammalike.numerics.arrays import Array
from gammalike.stats.measurements import Measurement, Normal

_KINDS = OnOff, CStat, PGStat
_VARIANCE_SLACK = 0.01  # moves a significance by half as much


def summed(cost: Any) -> Counting:
    r"""Return the used bins of count costs as one counting experiment.

    The signal is in counts over all bins. Where alpha differs, the estimated background
    :math:`B = \sum \alpha_i n_{\mathrm{off},i}` is kept. So is its variance without a signal: alpha
    is then :math:`\sum \alpha_i^2 b_i / \sum \alpha_i b_i`, with :math:`b_i` the OFF counts that
    this fits, and the OFF counts are :math:`B / \alpha`. While the plain sum of the OFF counts has
    that variance to 1 %, it is used. Gaussian backgrounds add up, with their errors in quadrature.

    Parameters
    ----------
    cost : cost
        An `OnOff`, `CStat` or `PGStat`, or a sum of one kind whose terms share their
        ``efficiency`` and ``background_scale``.

    Returns
    -------
    Counting
        One experiment with the counts of all bins.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.summed(gl.OnOff([9, 5], [10, 4], 0.25) + gl.OnOff(7, 14, 0.25))
    Counting(n_on=21, n_off=28, alpha=0.25)
    """
    terms = [term for term in Sum(cost) if not isinstance(term, NoData)]
    if not any(all(isinstance(term, kind) for term in terms) for kind in _KINDS):
        raise TypeError(
            "only costs that are all OnOff, all CStat or all PGStat can be summed into one count"
        )
    if not terms or any(term.has_background_model for term in terms):
        raise TypeError("cost needs data, and a background that is no model, to be summed")
    factors = _shared_factors(terms)

    def used(name: str) -> Array:
        return np.hstack(
            [getattr(t, name)[True if t.mask is None else t.mask].ravel() for t in terms]
        )

    if isinstance(terms[0], OnOff):
        n_on = used("n_on")
        return Counting(n_on.sum(), *_one_off_count(n_on, used("n_off"), used("alpha")), **factors)
    background = used("background").sum()
    if isinstance(terms[0], PGStat) and used("error").any():
        background = Normal(background, float(np.linalg.norm(used("error"))))
    return Counting(used("counts").sum(), background=background, **factors)


def _shared_factors(terms: list[Any]) -> dict[str, Any]:
    """Return the efficiency and the background's scale, which all terms must have in common."""
    factors: dict[str, Any] = terms[0].factors()
    for name, value in (item for term in terms for item in term.factors().items()):
        both = isinstance(value, Measurement) and isinstance(factors[name], Measurement)
        if not (value.shared_with(factors[name]) if both else value == factors[name]):
            raise ValueError(f"the terms differ in {name}, so their counts cannot be summed")
    return factors


def _one_off_count(n_on: Array, n_off: Array, alpha: Array) -> tuple[float, float]:
    """Return the OFF counts and the alpha that stand for all."""
    plain = float(np.average(alpha, weights=n_off if n_off.any() else None))
    background = alpha * (n_on + n_off) / (1 + alpha)
    effective = float(np.average(alpha, weights=background if background.any() else None))
    if 1 + effective <= (1 + plain) * (1 + _VARIANCE_SLACK):  # the excess varies as 1 + alpha
        return n_off.sum(), plain
    return float(alpha @ n_off) / effective, effective
