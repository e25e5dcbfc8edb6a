"""The counting experiment."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from gammalike.cost.cstat import CStat
from gammalike.cost.onoff import OnOff
from gammalike.counting import backgrounds, ends, posterior
from gammalike.counting.backgrounds import Counts, Exact, Gaussian, Off, Scaled
from gammalike.counting.exact import exact_test
from gammalike.counting.factors import Gauss, Known, factor_of
from gammalike.counting.one_bin import Experiments
from gammalike.counting.outcomes import exact_coverage
from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.public import Public
from gammalike.limits import default_method, method_called
from gammalike.limits.corrected import PLAIN
from gammalike.limits.method import End, Method
from gammalike.numerics.arrays import BLOCK, blockwise, compact_copy
from gammalike.printing import show
from gammalike.results import Coverage, Interval, Limit, bands_notes, floor_note, open_note
from gammalike.stats.measurements import Measurement, Normal
from gammalike.stats.significance import CLS_BANDS, Level, level

_INPUTS = "n_on", "n_off", "alpha", "background", "efficiency", "background_scale"
_BLOCK = 8192
_POSTERIOR_BLOCKS = 32, 2  # with one nuisance of the background to integrate, and with two


class Counting(Public):
    r"""One-bin counting experiments, any number at a time.

    .. math:: n_\mathrm{on} \sim \mathrm{Poisson}(\epsilon\, s + k\, b)

    All arguments broadcast, also inside measurements. Scalars give scalars, and masked elements
    stay masked.

    Parameters
    ----------
    n_on : array-like
        Counts in the source region.
    n_off, alpha : array-like, optional
        OFF counts, and ON exposure over OFF exposure: the background :math:`b` is then Poisson.
    background : array-like or Normal, optional
        In their place, a known or a Gaussian background.
    efficiency : array-like or measurement
        :math:`\epsilon`. Limits are on :math:`s`, so an exposure here gives limits on a flux.
    background_scale : array-like or measurement
        :math:`k`. A measurement describes an uncertain alpha.

    References
    ----------
    Rolke, Lopez and Conrad 2005, arXiv:physics/0403059.

    Examples
    --------
    >>> import gammalike as gl
    >>> counts = gl.Counting([12, 4], [20, 60], 0.25)
    >>> counts.significance().round(2), counts.upper_limit().value.round(2)
    (array([ 2.28, -3.12]), array([14.66,  3.  ]))
    """

    _public = """cost coverage excess interval lower_limit p_value sensitivity significance
        upper_limit"""

    def __init__(
        self,
        n_on: ArrayLike,
        n_off: ArrayLike | None = None,
        alpha: ArrayLike | None = None,
        *,
        background: ArrayLike | Normal | None = None,
        efficiency: ArrayLike | Measurement = 1.0,
        background_scale: ArrayLike | Measurement = 1.0,
    ) -> None:
        if (n_off is None) != (alpha is None) or (n_off is None) == (background is None):
            raise TypeError("give either n_off and alpha, or background")
        if isinstance(background, Measurement) and not isinstance(background, Normal):
            raise TypeError("background must be known or Normal; see also background_scale")
        if isinstance(background, Normal) and isinstance(background_scale, Measurement):
            raise ValueError("background is a measurement, so background_scale cannot be one")
        checks.same_bins(n_on=n_on, n_off=n_off, background=background)
        self._keeps: list[Any] = []
        self._shapes: dict[str, Any] = {}
        self.n_on = self._read(n_on, "n_on", checks.NON_NEGATIVE)
        self.n_off = self._read(n_off, "n_off", checks.NON_NEGATIVE)
        self.alpha = self._read(alpha, "alpha", checks.POSITIVE)
        self.background = self._read(background, "background", checks.NON_NEGATIVE)
        self.efficiency = self._read(efficiency, "efficiency", checks.POSITIVE, checks.STANDARD)
        self.background_scale = self._read(background_scale, "background_scale", checks.POSITIVE)
        self.shape = checks.common_shape(**self._shapes) if self._shapes else ()
        self._keep = checks.keep_all(*self._keeps)

    def _read(self, given: Any, name: str, rule: str, unit: str = "") -> Any:
        if given is None and name in ("n_off", "alpha", "background"):
            return None
        if isinstance(given, Measurement) and name not in ("n_on", "n_off", "alpha"):
            signed = name == "background" and np.all(getattr(given, "sigma", 0) > 0)
            checks.masked(given.value, name, checks.FINITE if signed else rule)
            values, keep, shape = given, given.keep, given.shape
        else:
            array, keep = checks.masked(given, name, rule, unit, cast=False)
            values, shape = array if array.ndim else np.float64(array), array.shape  # type: ignore[assignment]
        if shape:
            self._shapes[name] = np.broadcast_to(0, shape)
        self._keeps.append(keep)
        return values

    def _map(
        self,
        function: Callable[..., tuple[Any, ...]],
        outputs: tuple[type, ...] = (float,),
        extra: tuple[Any, ...] = (),
        block: int = _BLOCK,
    ) -> list[Numbers]:
        """Apply ``function(counts, efficiency, *extra)`` to all elements."""

        def run(n: Any, plain: Any, scale: Any, efficiency: Any, *rest: Any) -> tuple[Any, ...]:
            return function(_combine(plain._replace(n=n), scale), efficiency, *rest)

        shape = np.broadcast_shapes(self.shape, *map(np.shape, extra)) if extra else self.shape
        n = np.broadcast_to(self.n_on, shape) if shape else self.n_on
        inputs = n, self._plain(), factor_of(self.background_scale), factor_of(self.efficiency)
        with np.errstate(all="ignore"):
            results = blockwise(run, (*inputs, *extra), shape, outputs, block)
        return [checks.output(values, self._keep) for values in results]

    def _plain(self) -> Exact | Off | Gaussian:
        """Return the background model, still without ON counts and scale."""
        if self.n_off is not None:
            return Off(None, self.n_off, self.alpha)
        measured = factor_of(self.background)
        return Exact(None, *measured) if isinstance(measured, Known) else Gaussian(None, *measured)

    def _is_known(self, name: str) -> bool:
        return isinstance(factor_of(getattr(self, name)), Known)

    @property
    def excess(self) -> Numbers:
        """ON counts less the measured background."""
        return self._map(lambda counts, _: (counts.n - counts.background,))[0]

    def significance(self, method: str = "likelihood-ratio") -> Numbers:
        r"""Return the one-sided significance of an excess, which is negative for a deficit.

        "likelihood-ratio" is :math:`\pm\sqrt{\mathrm{TS}}`, so Li & Ma for plain ON/OFF counts.
        "exact" is the sigma of `p_value`: Z_Bi for ON/OFF counts, and -inf without ON counts.
        """
        if self._is_exact(method):
            return self._map(lambda counts, _: exact_test(counts)[1:])[0]
        return self._map(lambda counts, _: (backgrounds.significance(counts),), block=BLOCK)[0]

    def p_value(self, method: str = "likelihood-ratio", *, log: bool = False) -> Numbers:
        """Return the chance that the background gives at least this excess, or its logarithm.

        "exact" is the Poisson tail for a known background, and for ON/OFF counts the binomial
        tail of ``n_on`` among all counts.
        """
        exact = self._is_exact(method)

        def log_p(counts: Any, _: Any) -> tuple[Any]:
            if exact:
                value = exact_test(counts)[0]
            else:
                value = scipy.special.log_ndtr(-backgrounds.significance(counts))
            return (value if log else np.exp(value),)

        return self._map(log_p)[0]

    def _is_exact(self, method: str) -> bool:
        checks.choice(method, "method", ("likelihood-ratio", "exact"))
        smeared = isinstance(self._plain(), Gaussian) or not self._is_known("background_scale")
        if method == "exact" and smeared:
            raise ValueError(
                "method 'exact' needs a known background or a known alpha; use 'likelihood-ratio'"
            )
        return method == "exact"

    def sensitivity(self, sigma: ArrayLike = 5.0) -> Numbers:
        """Return the excess counts at which `significance` would reach ``sigma``.

        ``n_on`` plays no part, and no minimum of counts or of excess over background is applied.
        """
        wanted = checks.array(sigma, "sigma", checks.POSITIVE)[()]
        checks.common_shape(sigma=wanted, **self._shapes)
        return self._map(lambda c, _, s: (ends.sensitivity(c, s),), extra=(wanted,))[0]

    def interval(
        self, cl: float | None = None, method: str = "profile", *, sigma: float | None = None
    ) -> Interval:
        """Return the two-sided interval for the signal, 68.27 % by default.

        The methods are those of `upper_limit`, except "cls". "bayes" has equal tails.
        """
        chosen, rule = level(cl, sigma, 2), method_called(method)
        lower = self.end(rule, chosen, -1)
        upper = self.end(rule, chosen, 1)
        least = 0.0 if rule.bounds_signal else -np.inf
        (best,) = self._map(lambda c, e: (np.maximum(c.n - c.background, least) / e.value,))
        return Interval(
            name="signal",
            lower=lower.value,
            upper=upper.value,
            best=best,
            cl=chosen.cl,
            method=method,
            floored=upper.floored,
            profile=self._plain_ends(rule, chosen, -1, 1),
            notes=_notes(chosen, upper.floored, lower=lower.value, upper=upper.value),
        )

    def upper_limit(
        self, cl: float | None = None, method: str = "corrected", *, sigma: float | None = None
    ) -> Limit:
        """Return the one-sided upper limit on the signal, 95 % by default.

        Parameters
        ----------
        cl, sigma : float, optional
            The level.
        method : str
            As for `gammalike.upper_limit`.
        """
        return self._limit(level(cl, sigma, 1), method, "upper")

    def lower_limit(
        self, cl: float | None = None, method: str = "corrected", *, sigma: float | None = None
    ) -> Limit:
        """Return the one-sided lower limit, 95 % by default, by the methods of `interval`."""
        return self._limit(level(cl, sigma, 1), method, "lower")

    def _limit(self, chosen: Level, method: str, side: str) -> Limit:
        rule, sign = method_called(method), 1 if side == "upper" else -1
        found = self.end(rule, chosen, sign)
        return Limit(
            name="signal",
            value=found.value,
            side=side,
            cl=chosen.cl,
            method=method,
            floored=found.floored,
            expected=found.expected,
            best=None if np.ndim(found.value) else self.excess,
            profile=self._plain_ends(rule, chosen, sign),
            notes=_notes(chosen, found.floored, **{side: found.value})
            + bands_notes(found.expected),
        )

    def end(self, method: Method, chosen: Level, side: int) -> End:
        """Return one end of the allowed signals: the upper for a ``side`` of 1, else the lower."""
        method.check_side(side)
        self._check_method(method.name)

        def solve(counts: Counts, efficiency: Any) -> tuple[Any, ...]:
            found = method.one_bin_end(Experiments(counts, efficiency), chosen, side)
            return found.value, found.floored, *(found.expected or ())

        bands = len(CLS_BANDS) if method.bounds_from_above_only else 0
        block = _BLOCK
        if method.name == "bayes":
            block = _POSTERIOR_BLOCKS[not self._is_known("background_scale")]
        value, floored, *expected = self._map(solve, (float, bool, *[float] * bands), block=block)
        stack = np.array if self._keep is None else np.ma.array
        return End(value, floored, stack(expected) if bands else None)

    def _plain_ends(self, method: Method, chosen: Level, *sides: int) -> Callable[[], Any] | None:
        """Return what finds the ends without a correction, which few need and doubles the work."""
        if not method.changes_counts:
            return None
        own = copy.copy(self)
        for name in _INPUTS if self.shape else ():  # the arrays are the user's, and may change
            setattr(own, name, compact_copy(getattr(self, name)))
        return partial(_plain_ends, own, chosen, sides)

    def _check_method(self, method: str) -> None:
        if method == "feldman-cousins":
            known = map(self._is_known, ("efficiency", "background_scale"))
            if not (isinstance(self._plain(), Exact) and all(known)):
                raise ValueError(
                    "method 'feldman-cousins' needs a known background and efficiency; use "
                    "'profile', or gl.toys.interval for unified intervals with nuisances"
                )
            whole = self.n_on == np.round(self.n_on)
            checks.require(whole, "n_on", "whole for 'feldman-cousins' (use 'profile')", self.n_on)
        if method == "bayes" and isinstance(efficiency := factor_of(self.efficiency), Gauss):
            narrow = efficiency.spread <= posterior.WIDEST_GAUSS * (1 + 1e-9)
            rule = (
                f"at most {posterior.WIDEST_GAUSS} for 'bayes', whose posterior is improper when "
                "the efficiency can be 0 (use LogNormal, or method 'profile')"
            )
            kept = narrow if self._keep is None else narrow | ~self._keep
            checks.require(kept, "efficiency's relative error", rule, efficiency.spread)

    def coverage(
        self,
        truths: ArrayLike,
        *,
        cl: float | None = None,
        sigma: float | None = None,
        kind: str = "interval",
        method: str | Callable[[Counting], Any] | None = None,
    ) -> Coverage:
        """Return how often a method covers each true signal, by summing over all outcomes.

        The true background and efficiency are this experiment's measured ones, and ``n_on`` plays
        no part. Sums over counts are exact. A Gaussian or log-normal measurement takes 100 equally
        likely values, which is good to about 0.002.

        Parameters
        ----------
        truths : array-like
            True signals.
        cl, sigma : float, optional
            The level.
        kind : {"interval", "upper", "lower"}
            What is stated.
        method : str or callable, optional
            A method's name, by default that of the statement. Or your own function from a
            `Counting` of arrays to its statements.
        """
        self._require_scalar("coverage")
        method = default_method(kind) if method is None else method
        return exact_coverage(self, truths, cl, sigma, kind, method)

    def cost(self) -> CStat | OnOff:
        """Return the same experiment as an iminuit cost, with the parameter ``signal``."""
        self._require_scalar("cost")
        nuisances = {"efficiency": self.efficiency, "background_scale": self.background_scale}
        if self.n_off is None:
            return CStat(self.n_on, background=self.background, **nuisances)
        return OnOff(self.n_on, self.n_off, self.alpha, **nuisances)

    def _require_scalar(self, what: str) -> None:
        if self.shape or self._keep is not None:
            raise ValueError(f"{what} is for one unmasked experiment, not an array of them")

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in _INPUTS}
        parts = [
            f"{name}={show(value)}"
            for name, value in given.items()
            if value is not None and not (name in _INPUTS[-2:] and show(value) == "1")
        ]
        return f"Counting({', '.join(parts)})"


def _plain_ends(experiments: Counting, chosen: Level, sides: tuple[int, ...]) -> Any:
    values = tuple(experiments.end(PLAIN, chosen, side).value for side in sides)
    return values[0] if len(values) == 1 else values


def _combine(plain: Exact | Off | Gaussian, scale: Any) -> Counts:
    if isinstance(plain, Gaussian):
        return Gaussian(plain.n, plain.measured * scale.value, plain.sigma * scale.value)
    return plain.times(scale.value) if isinstance(scale, Known) else Scaled(plain, scale)


def _notes(chosen: Level, floored: Any, **found: Numbers) -> tuple[str, ...]:
    def is_open(values: Numbers) -> bool:
        if isinstance(values, float):
            return abs(values) == np.inf
        return values.size > 0 and bool(np.isinf([values.min(), values.max()]).any())

    notes = [open_note(end, chosen.z**2) for end, values in found.items() if is_open(values)]
    if floored is True or (floored is not False and floored.any()):
        count = "" if floored is True else f"{floored.sum()} of {floored.size} "
        notes.append(count + floor_note(chosen.floor))
    return tuple(notes)


def li_ma(n_on: ArrayLike, n_off: ArrayLike, alpha: ArrayLike) -> Numbers:
    r"""Signed significance of ON/OFF counts, by equation 17 of Li and Ma (1983).

    .. math:: S^2 = 2\, n_\mathrm{on} \ln \frac{(1 + \alpha)\, n_\mathrm{on}}{\alpha\, n}
              + 2\, n_\mathrm{off} \ln \frac{(1 + \alpha)\, n_\mathrm{off}}{n},
              \qquad n = n_\mathrm{on} + n_\mathrm{off}

    Parameters
    ----------
    n_on, n_off : array-like
        Counts in the ON and OFF regions.
    alpha : array-like
        ON exposure over OFF exposure.

    Returns
    -------
    float or array
        One-sided sigmas: negative for a deficit, and 0 without counts.

    See Also
    --------
    Counting, wilks

    References
    ----------
    Li and Ma 1983, ApJ 272, 317, equation 17.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.li_ma([7, 0], [0, 12], [0.2, 0.25]).round(3)
    array([ 5.008, -2.314])
    """
    return Counting(n_on, n_off, alpha).significance()
