"""Auxiliary measurements, which constrain a nuisance parameter."""

from __future__ import annotations

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gammalike.inputs import checks
from gammalike.inputs.checks import Numbers
from gammalike.inputs.frozen import Frozen
from gammalike.inputs.public import Public
from gammalike.inputs.units import require_pure
from gammalike.laws import GAUSSIAN, Arrays, Successes, Term
from gammalike.numerics.arrays import Args, Mask


class Measurement(Frozen, Public):
    """Base of `Normal`, `LogNormal` and `Binomial`.

    Attributes
    ----------
    value : float or array
        The measured value.
    name : str or None
        The name of the parameter, if not that of the keyword which takes the measurement.
    keep : bool array or None
        Which elements were not masked.
    """

    _public = "dex name passed sigma total value"
    value: Numbers
    name: str | None
    shape: tuple[int, ...]
    keep: Mask | None
    limits = (0.0, np.inf)
    _fields: tuple[str, str] = ("value", "sigma")

    def __init__(self, name: str | None, *checked: tuple[Any, Mask | None]) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise TypeError(f"name must be a non-empty string, not {name!r}")
        fields = {
            field: checks.output(np.array(values))
            for field, (values, _) in zip(self._fields, checked, strict=True)
        }
        keep = checks.keep_all(*(keep for _, keep in checked))
        self._store(name=name, shape=checks.common_shape(**fields), keep=keep, **fields)

    @abstractmethod
    def term(self) -> Term:
        """Return the constraint of a scalar measurement, as a function of its one parameter."""

    @abstractmethod
    def value_of(self, datum: Any) -> Any:
        """Return the measured value of outcomes that are given in the form of the term's data."""

    def _observe(self, datum: float) -> None:
        self._store(value=float(self.value_of(datum)))

    def redrawn(self, truth: float, rng: np.random.Generator | None) -> Self:
        """Return this measurement repeated at a true value; without ``rng``, its Asimov outcome."""
        other = copy.copy(self)
        other._observe(float(self.term().draw([truth], rng)[0][0]))
        return other

    def shared_with(self, other: Measurement) -> bool:
        """Whether both stand for one nuisance: the same object, or equal and named alike."""
        if self is other:
            return True
        return self.name is not None and type(self) is type(other) and vars(self) == vars(other)

    def _shown(self) -> list[str]:
        return [_brief(getattr(self, key)) for key in self._fields]

    def __repr__(self) -> str:
        named = "" if self.name is None else f", name={self.name!r}"
        return f"{type(self).__name__}({', '.join(self._shown())}{named})"


def _brief(numbers: Numbers, precision: int | None = None) -> str:
    return np.array2string(np.asarray(numbers), precision=precision).rstrip(".")


class Normal(Measurement):
    r"""A Gaussian measurement, which adds :math:`((k - \mathrm{value}) / \sigma)^2` to a cost.

    Parameters
    ----------
    value, sigma : float
        The measured value and its standard deviation. A ``sigma`` of 0 means a known value.
        `Counting` also takes arrays.
    name : str, optional
        Name of the parameter :math:`k`. Equal measurements with the same name are one nuisance.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.OnOff(21, 20, 0.25, efficiency=gl.Normal(1.0, 0.3)).parameters
    ('signal', 'efficiency')
    """

    sigma: Numbers

    def __init__(self, value: ArrayLike, sigma: ArrayLike, *, name: str | None = None) -> None:
        require_pure(value, "value")
        require_pure(sigma, "sigma")
        super().__init__(
            name, checks.masked(value, "value"), checks.masked(sigma, "sigma", checks.NON_NEGATIVE)
        )

    def term(self) -> Term:
        """Return the constraint."""
        return Term(GAUSSIAN, self._predict([self.value]), self._predict)

    def _predict(self, args: Args) -> Arrays:
        return (np.atleast_1d(args[0] / self.sigma),)

    def value_of(self, datum: Any) -> Any:
        """Return the measured value of an outcome."""
        return datum * self.sigma


class LogNormal(Measurement):
    r"""A log-normal measurement, which adds :math:`(\ln(k / \mathrm{value}) / \sigma)^2`.

    Unlike a `Normal` efficiency, it gives a finite upper limit however wide it is.

    Parameters
    ----------
    value, sigma : float
        The median, and the standard deviation of the natural logarithm.
    dex : float, optional
        In place of ``sigma``, the standard deviation of log10, as J-factors are published.
    name : str, optional
        Name of the parameter :math:`k`.

    Examples
    --------
    >>> import gammalike as gl
    >>> cost = gl.OnOff(12, 20, 0.25, efficiency=gl.LogNormal(1.0, 0.5))
    >>> round(cost(3.5, 2.0), 4)  # the counts are fitted exactly, so (ln 2 / 0.5)^2 remains
    1.9218
    >>> gl.LogNormal(1, dex=0.25)
    LogNormal(1, sigma=0.5756 in ln, or dex=0.25)
    """

    sigma: Numbers

    def __init__(
        self,
        value: ArrayLike,
        sigma: ArrayLike | None = None,
        *,
        dex: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        if (sigma is None) == (dex is None):
            raise TypeError("give either sigma, the width in ln, or dex, the width in log10")
        require_pure(value, "value")
        if dex is None:
            width, keep = checks.masked(sigma, "sigma", checks.NON_NEGATIVE)
        else:
            in_dex, keep = checks.masked(dex, "dex", checks.NON_NEGATIVE)
            width = in_dex * np.log(10)
        super().__init__(name, checks.masked(value, "value", checks.POSITIVE), (width, keep))

    @property
    def dex(self) -> Numbers:
        """The standard deviation of log10."""
        return checks.output(self.sigma / np.log(10))

    def _shown(self) -> list[str]:
        """Name the width both ways, since a factor of 2.3 between them is easily missed."""
        widths = f"sigma={_brief(self.sigma, 4)} in ln, or dex={_brief(self.dex, 4)}"
        return [_brief(self.value), widths]

    def term(self) -> Term:
        """Return the constraint."""
        return Term(GAUSSIAN, self._predict([self.value]), self._predict)

    def _predict(self, args: Args) -> Arrays:
        return (np.atleast_1d(np.log(args[0]) / self.sigma),)

    def value_of(self, datum: Any) -> Any:
        """Return the measured value of an outcome."""
        return np.exp(datum * self.sigma)


class Binomial(Measurement):
    r"""An efficiency from ``passed`` of ``total`` trials, such as simulated events.

    It adds :math:`C(m, N k) + C(N - m, N (1 - k))` to a cost, with :math:`C` being `cstat`.

    Parameters
    ----------
    passed, total : float
        Successes :math:`m` and trials :math:`N`.
    name : str, optional
        Name of the parameter :math:`k`, which lies between 0 and 1.

    Examples
    --------
    >>> import gammalike as gl
    >>> gl.Binomial(80, 100).value
    0.8
    """

    passed: Numbers
    total: Numbers
    limits = (0.0, 1.0)
    _fields = ("passed", "total")

    def __init__(self, passed: ArrayLike, total: ArrayLike, *, name: str | None = None) -> None:
        super().__init__(
            name,
            checks.masked(passed, "passed", checks.NON_NEGATIVE),
            checks.masked(total, "total", checks.POSITIVE),
        )
        if self.keep is not None:
            self._store(passed=np.where(self.keep, self.passed, self.total))
        checks.require(self.passed <= self.total, "passed", "at most total", self.passed)
        self._store(value=self.passed / self.total)

    def term(self) -> Term:
        """Return the constraint."""
        return Term(Successes(self.total), (np.array([self.passed]),), self._predict)

    def _predict(self, args: Args) -> Arrays:
        return (np.atleast_1d(args[0] * self.total),)

    def value_of(self, datum: Any) -> Any:
        """Return the measured value of an outcome."""
        return datum / self.total

    def _observe(self, datum: float) -> None:
        self._store(passed=datum, value=self.value_of(datum))
