"""Likelihood statistics for gamma-ray astronomy, built on iminuit.

Put data and a model into a cost, `fit` it or give it to Minuit, and ask the result:

- Costs: `CStat`, `OnOff`, `PGStat`, `Chi2`, `Unbinned`, `UnbinnedOnOff` and `Tabulated`.
- Tests and intervals: `wilks`, `interval`, `upper_limit`, `contour` and `goodness_of_fit`.
- Astronomy: `flux_points`, `light_curve`, `h_test`, `frequency_search` and `fit_position`.
- `Counting` takes arrays of single counts, `toys` checks results by simulation, and `plot` draws.

>>> import gammalike as gl
>>> fit = gl.fit(gl.OnOff(21, 20, 0.25), signal=10)
>>> round(gl.wilks(fit, {"signal": 0}).significance, 2)
4.44
"""

from gammalike import plot, toys
from gammalike.astro import spectra
from gammalike.astro.sky import psf
from gammalike.astro.sky.position import PointSource, fit_position
from gammalike.astro.spectral.flux import energy_flux, flux_band, integral_flux
from gammalike.astro.spectral.flux_points import flux_points
from gammalike.astro.spectral.sensitivity import differential_sensitivity
from gammalike.astro.spectrum import Spectrum
from gammalike.astro.timing.frequency import frequency_search
from gammalike.astro.timing.light_curve import light_curve
from gammalike.astro.timing.pulsation import h_test, z2_test
from gammalike.astro.timing.template import PulseTemplate, wrapped_gaussian
from gammalike.astro.timing.variability import variability
from gammalike.cost.base import Cost
from gammalike.cost.chi2 import Chi2
from gammalike.cost.cstat import CStat
from gammalike.cost.onoff import OnOff
from gammalike.cost.pgstat import PGStat
from gammalike.cost.tabulated import Tabulated
from gammalike.cost.unbinned import Unbinned
from gammalike.cost.unbinned_onoff import UnbinnedOnOff
from gammalike.counting.counting import Counting, li_ma
from gammalike.counting.summed import summed
from gammalike.counting.unified import feldman_cousins_gaussian
from gammalike.each.fits import Fits, fit_each
from gammalike.fitting.fit import fit
from gammalike.fitting.objective import FitError
from gammalike.fitting.result import Fit
from gammalike.inference.contour import contour
from gammalike.inference.decorrelation import decorrelate, decorrelation_energy
from gammalike.inference.limits import interval, lower_limit, upper_limit
from gammalike.inference.profile import profile
from gammalike.inference.propagate import propagate
from gammalike.inference.wilks import wilks
from gammalike.instrument.response import Response
from gammalike.io import sed_writer  # noqa: F401  (it registers how FluxPoints are written)
from gammalike.io.datasets import from_gammapy
from gammalike.io.ogip import read_ogip
from gammalike.io.saved import load, save
from gammalike.io.sed import read_flux_points
from gammalike.numerics.quadrature import IntegrationError
from gammalike.stats.kernels import cstat, wstat
from gammalike.stats.measurements import Binomial, LogNormal, Normal
from gammalike.stats.significance import (
    delta_ts,
    p_to_sigma,
    sigma_to_p,
    sigma_to_ts,
    ts_to_p,
    ts_to_sigma,
)
from gammalike.stats.trials import post_trial_p, post_trial_sigma, pre_trial_p, pre_trial_sigma
from gammalike.toys.goodness import goodness_of_fit

__version__ = "0.2.0"

__all__ = [
    "Binomial",
    "CStat",
    "Chi2",
    "Cost",
    "Counting",
    "Fit",
    "FitError",
    "Fits",
    "IntegrationError",
    "LogNormal",
    "Normal",
    "OnOff",
    "PGStat",
    "PointSource",
    "PulseTemplate",
    "Response",
    "Spectrum",
    "Tabulated",
    "Unbinned",
    "UnbinnedOnOff",
    "contour",
    "cstat",
    "decorrelate",
    "decorrelation_energy",
    "delta_ts",
    "differential_sensitivity",
    "energy_flux",
    "feldman_cousins_gaussian",
    "fit",
    "fit_each",
    "fit_position",
    "flux_band",
    "flux_points",
    "frequency_search",
    "from_gammapy",
    "goodness_of_fit",
    "h_test",
    "integral_flux",
    "interval",
    "li_ma",
    "light_curve",
    "load",
    "lower_limit",
    "p_to_sigma",
    "plot",
    "post_trial_p",
    "post_trial_sigma",
    "pre_trial_p",
    "pre_trial_sigma",
    "profile",
    "propagate",
    "psf",
    "read_flux_points",
    "read_ogip",
    "save",
    "sigma_to_p",
    "sigma_to_ts",
    "spectra",
    "summed",
    "toys",
    "ts_to_p",
    "ts_to_sigma",
    "upper_limit",
    "variability",
    "wilks",
    "wrapped_gaussian",
    "wstat",
    "z2_test",
]
