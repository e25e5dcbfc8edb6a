"""The profile likelihood of one quantity, as the limit methods see it: with its signal's counts."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gammalike.fitting.ends import ProfileCurve
from gammalike.fitting.held import Held, Parameters
from gammalike.fitting.minima import Minima
from gammalike.fitting.minimize import minimize
from gammalike.fitting.profile import Profile
from gammalike.fitting.result import Fit
from gammalike.fitting.signal import Change, Signal, expected_data
from gammalike.inputs.checks import Numbers
from gammalike.numerics.arrays import moved


class Likelihood(ProfileCurve):
    """The profile of one quantity, and the position of the amplitude that it measures, if any."""

    def __init__(self, profile: Profile, amplitude: int | None = None) -> None:
        super().__init__(profile)
        self.amplitude = amplitude
        self._twin: Likelihood | None = None

    @classmethod
    def of(cls, fit: Fit, held: Held, amplitude: int | None = None) -> Likelihood:
        """Return that of a fit. Use it within `from_lowest`."""
        return cls(Profile.of(fit, held), amplitude)

    @classmethod
    def of_parameter(cls, fit: Fit, i: int, amplitude: int | None = None) -> Likelihood:
        """Return that of the parameter at a position."""
        return cls.of(fit, Parameters.in_fit(fit, [i]), amplitude)

    @cached_property
    def signal(self) -> Signal:
        """The signal that the quantity measures."""
        assert self.amplitude is not None
        return Signal(self.objective, self.amplitude, self.profile.best.x)

    @cached_property
    def growth(self) -> int:
        """1 if the signal grows with the value, and -1 if it shrinks, as with a lifetime."""
        if self.amplitude is None:
            return 1
        x, i = self.objective.probe.generic, self.amplitude
        role = self.objective.roles[i]
        if self.held.positions:
            return int(role.growth)
        more = moved(x, i, x[i] + role.growth * 1e-3 * abs(x[i]))
        return 1 if self.held.of(more)[0] >= self.held.of(x)[0] else -1

    @property
    def is_counted(self) -> bool:
        """Whether the quantity measures a signal whose events are counted."""
        return self.amplitude is not None and self.objective.roles[self.amplitude].adds_counts

    @property
    def has_events(self) -> bool:
        """Whether the data hold counts of its signal, with or without a fixed total."""
        return self.amplitude is not None and self.signal.is_recountable

    def signal_counts(self, value: Any) -> Numbers:
        """Return the signal's counts at the fitted shape and the measured nuisances.

        They are infinite if the quantity is no signal, or nothing is counted.
        """
        if not (self.is_counted or self.has_events):
            return np.inf
        return self._out(self.signal.counts(self._amplitude_for(value)))

    def uncounted_rise(self, value: Any) -> Numbers:
        """Return the rise of the terms that measure the signal without counting it."""
        if self.amplitude is None:
            return 0.0
        return self._out(self.signal.uncounted_rise(self._amplitude_for(value)))

    def value_with(self, counts: float) -> float:
        """Return the value that stands for so many signal counts, for one set of data."""
        amplitude = self.signal.amplitude_with(counts)
        return float(self.held.of(moved(self.signal.x[:, 0], self.amplitude, amplitude))[0])

    def dispersion(self, value: Any) -> Numbers:
        """Return the factor by which the signal's variance at a value exceeds the likelihood's."""
        if not self.has_events:
            return 1.0
        there = self.minimum(value)
        x = np.where(np.isfinite(there.value), there.x, self.profile.best.x)
        return self._out(self.signal.dispersion(x))

    def recounted(self, value: Any, change: Change) -> Likelihood:
        """Return the same for changed counts, given the signal and the means at a value."""
        if not self.has_events:
            return self
        there = self.minimum(value)
        best = self.profile.best.x
        x = np.where(np.isfinite(there.value), there.x, best)
        objective = self.signal.recounted(x, change)
        # With the signal off, its shape says nothing, and an added count may be impossible.
        is_off = best[self.amplitude] == 0
        starts = [np.where(is_off, x, best)]
        if is_off.all() and self.objective.shapes and not self.profile.has_rows:
            starts.append(best)
        profile = self.profile.on(objective, *starts)
        profile.start_at(there._replace(x=x), np.array(value + 0 * profile.at_best))
        return Likelihood(profile, self.amplitude)

    def asimov(self) -> Likelihood:
        """Return the same for the data that the fit without a signal expects."""
        if self._twin is None:
            x = self.without_signal().x
            self._twin = Likelihood(
                self.profile.on(expected_data(self.objective, x), x), self.amplitude
            )
            self._profiles.append(self._twin.profile)
        return self._twin

    def without_signal(self) -> Minima:
        """Return the minima without the signal, or the measured nuisances if there are none."""
        i, objective = self.amplitude, self.objective
        role = objective.roles[i]
        faint = np.clip(np.nan_to_num(role.faint), objective.lower[i], objective.upper[i])
        null = minimize(objective.fixing([i, *role.shapes]), moved(self.profile.best.x, i, faint))
        # Without a background, any count is impossible then.
        return null._replace(
            x=np.where(np.isfinite(null.value), null.x, moved(self.signal.x, i, faint))
        )

    def _amplitude_for(self, value: Any) -> Any:
        """Return the amplitude that gives the quantity a value, with all else as fitted."""
        if self.held.positions:
            return value
        x, i = self.signal.x[:, 0], self.amplitude
        return self.signal.amplitude_at(
            lambda a: self.growth * (self.held.of(moved(x, i, a))[0] - value) / self.held.widths[0]
        )
