"""An observed counts spectrum with its response."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gammalike.cost.chi2 import Chi2
from gammalike.cost.counts import Counts
from gammalike.cost.cstat import CStat
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.cost.sum import NoData
from gammalike.inputs import checks
from gammalike.inputs.histograms import match_edges
from gammalike.inputs.model import Function
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Array, Mask

EDGE_ROUNDING = 1e-6
"""Relative tolerance on energy edges, which files store in single precision."""


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """Counts per channel with their background and response, as `read_ogip` returns them.

    Attributes
    ----------
    n_on : array
        Counts in the source region.
    response : Response
        Channel edges, exposure and migration.
    good : array of bool
        The channels that may be used, by default all.
    n_off, alpha : array or None
        Background counts and ON over OFF exposure, if there is an OFF measurement.
    background : array or None
        Background counts in the source region, if there is a background model instead.
    energy_unit : str
        The unit of the edges, and so of a model's energies.
    background_error : array or None
        The Gaussian error of ``background``, which otherwise counts as known.
    name : str or None
        The name of the file or data set.
    start, stop : float or None
        The observation's first and last moment, as MJD. They may be given as astropy Times.
    time_scale : str or None
        The scale of these, such as "TT".
    livetime : float or None
        In seconds. The response already holds it.
    notes : tuple of str
        What the reader did to the data. Fits of the `cost` repeat it.
    error : array or None
        The Gaussian error of ``n_on``, if those are net counts.

    Examples
    --------
    >>> import gammalike as gl
    >>> spectrum = gl.Spectrum([9, 4], gl.Response([1, 2, 4]))
    >>> spectrum.cost(gl.spectra.power_law, energy_range=(2, 4))
    <CStat: 1 of 2 bins; parameters amplitude, index>
    """

    n_on: Array
    response: Response
    good: Any = None
    n_off: Array | None = None
    alpha: Array | None = None
    background: Array | None = None
    energy_unit: str = "TeV"
    background_error: Array | None = None
    name: str | None = None
    start: float | None = None
    stop: float | None = None
    time_scale: str | None = None
    livetime: float | None = None
    notes: tuple[str, ...] = ()
    error: Array | None = None

    def __post_init__(self) -> None:
        shape = (len(self.response.edges) - 1,)
        good = np.ones(shape, bool) if self.good is None else checks.flags(self.good, "good", shape)
        if (self.n_off is None) != (self.alpha is None):
            raise TypeError("n_off and alpha go together")
        if self.n_off is not None and self.background is not None:
            raise TypeError("give either n_off and alpha, or background")
        if self.background_error is not None and self.background is None:
            raise TypeError("background_error needs background")
        if self.error is not None and (self.n_off is not None or self.background is not None):
            raise TypeError("error is that of net counts, which have no background")
        binned = {"n_on": self.n_on, "n_off": self.n_off, "background": self.background}
        checks.same_bins(**binned)
        match_edges(self.response.edges, self.response.is_in_energy, **binned)
        for name in ("n_on", "n_off", "alpha", "background", "background_error", "error"):
            if (given := getattr(self, name)) is not None:
                is_estimate = {"background": self.background_error, "n_on": self.error}.get(
                    name
                ) is not None
                rule = checks.FINITE if is_estimate else checks.NON_NEGATIVE
                values, keep = checks.masked(given, name, rule)
                object.__setattr__(self, name, np.array(checks.to_shape(values, name, shape)))
                good = good if keep is None else good & keep
        object.__setattr__(self, "good", good)
        if self.energy_unit != "TeV":
            object.__setattr__(self, "response", self.response.declared(self.energy_unit))
        for name, unit in {"start": "d", "stop": "d", "livetime": "s"}.items():
            given = getattr(self, name)
            if hasattr(given, "mjd"):
                scale = self.time_scale or given.scale.upper()
                object.__setattr__(self, "time_scale", scale)
                given = getattr(given, scale.lower()).mjd
            if given is not None:
                object.__setattr__(self, name, checks.scalar(given, name, unit=unit))

    def channels(self, energy_range: Any = None) -> Mask:
        """Return which channels are good and lie wholly inside ``energy_range``, or one of them."""
        if energy_range is None:
            return np.asarray(self.good)
        ranges = np.atleast_2d(
            checks.array(energy_range, "energy_range", checks.NUMBER, self.energy_unit)
        )
        if ranges.shape[1:] != (2,):
            raise ValueError(
                f"energy_range must be (low, high) or several such, not {energy_range}"
            )
        edges = self.response.edges
        is_inside = np.zeros(len(self.good), bool)
        for ends in ranges:
            own = within(edges, *checks.edges(ends, "energy_range", rule=checks.NUMBER))
            if not own.any():
                raise ValueError(
                    f"energy_range ({ends[0]:g}, {ends[1]:g}) holds no good channel; the spectrum "
                    f"covers {edges[0]:.4g} to {edges[-1]:.4g} {self.energy_unit}"
                )
            is_inside |= own
        return np.asarray(self.good & is_inside)

    def cost(self, model: Function, energy_range: Any = None, **options: Any) -> Any:
        """Return the cost of a differential flux.

        That is `OnOff` for OFF counts, `PGStat` for a background with errors, `Chi2` for net
        counts, and else `CStat`. Without a good channel, it adds only a note to a sum.

        Parameters
        ----------
        model : callable
            ``f(energy, a, b, ...)``.
        energy_range : (float, float) or several such, optional
            Use only channels that lie wholly inside one. Bad channels always stay out.
        **options
            Passed on to the cost, such as ``efficiency`` or ``min_off``.
        """
        label = f"{self.name}: " if self.name else ""
        if not (used := self.channels(energy_range)).any():
            return NoData(f"{label or 'a spectrum: '}left out, as it has no good channel")
        cost = self._cost(np.ma.masked_array(self.n_on, ~used), model, options)
        cost.energy_unit = self.energy_unit
        return cost.with_source_notes(tuple(label + note for note in self.notes))

    def _cost(self, counts: Array, model: Function, options: dict[str, Any]) -> Counts | Chi2:
        if self.error is not None:
            unused = np.ma.getmaskarray(counts)
            return Chi2(
                self.response, counts, np.ma.array(self.error, mask=unused), model, **options
            )
        if self.n_off is not None and self.alpha is not None:
            return OnOff(counts, self.n_off, self.alpha, self.response, model, **options)
        if self.background is None:
            return CStat(counts, self.response, model, **options)
        if self.background_error is None:
            options.setdefault("background", self.background)
            return CStat(counts, self.response, model, **options)
        error = self.background_error
        return PGStat(counts, self.background, error, self.response, model, **options)

    def __repr__(self) -> str:
        name = f" {self.name}" if self.name else ""
        off = "" if self.n_off is None else f" and {self.n_off[self.good].sum():g} OFF"
        kind = "ON" if self.error is None else "net"
        parts = [
            f"{self.n_on[self.good].sum():g} {kind}{off} counts in {self.good.sum()} good channels"
        ]
        if self.background is not None:
            kind = "known" if self.background_error is None else "Gaussian"
            parts.append(f"{kind} background of {self.background[self.good].sum():.6g}")
        parts.append(f"{self.response} in {self.energy_unit}")
        return f"<Spectrum{name}: {'; '.join([*parts, *self.notes])}>"


def checked_for_response(spectrum: Spectrum) -> Spectrum:
    """Say if there are counts that no source can cause, and drop those that nothing else can."""
    response = spectrum.response
    if response.migration is None:
        is_blind = response.exposure == 0
    else:
        is_blind = response.exposure @ response.migration <= 0
    is_blind &= spectrum.good
    has_background = np.full(is_blind.shape, spectrum.n_off is not None)
    for part in (spectrum.background, spectrum.background_error):
        has_background |= part is not None and part > 0
    fates = {
        "are left out": is_blind & ~has_background,
        "can only be background": is_blind & has_background,
    }
    notes = [
        f"{spectrum.n_on[chosen].sum():g} counts in {chosen.sum()} channels without response {fate}"
        for fate, chosen in fates.items()
        if spectrum.n_on[chosen].any()
    ]
    dropped = fates["are left out"]
    # Empty ones alone do no harm. With others they go too, so that no count decides its own fate.
    good = spectrum.good & ~dropped if spectrum.n_on[dropped].any() else spectrum.good
    return replace(spectrum, good=good, notes=(*spectrum.notes, *notes))


def within(edges: Array, low: float, high: float, rounding: float = EDGE_ROUNDING) -> Mask:
    """Return which bins lie wholly between ``low`` and ``high``."""
    slack = np.minimum(rounding * np.abs(edges[1:]), np.diff(edges) / 4)
    return np.asarray((edges[:-1] >= low - slack) & (edges[1:] <= high + slack))
