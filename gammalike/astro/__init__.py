"""Analyses for gamma-ray astronomy, by subject: `spectral`, `timing` and `sky`."""

import sys

from gammalike.astro.sky import position, psf
from gammalike.astro.spectral import flux, flux_points, sensitivity
from gammalike.astro.timing import frequency, pulsation, variability

# These public modules also go by their short paths, such as gammalike.astro.flux_points.
for _module in flux, flux_points, frequency, position, psf, pulsation, sensitivity, variability:
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
