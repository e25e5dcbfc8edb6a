"""The names by which a saved file calls result types. A file can name nothing else.

Files outlive releases, so a key never changes, even if its class moves or is renamed.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any

RESULTS = {
    "BandLikelihoods": "astro.spectral.refolding:BandLikelihoods",
    "BayesianCoverage": "toys.bayes:BayesianCoverage",
    "Comparison": "toys.compare:Comparison",
    "Contour": "inference.contour:Contour",
    "Coverage": "results:Coverage",
    "Credibility": "toys.bayes:Credibility",
    "Decorrelated": "inference.decorrelation:Decorrelated",
    "DecorrelationEnergy": "inference.decorrelation:DecorrelationEnergy",
    "Estimates": "toys.estimates:Estimates",
    "ExpectedLimits": "toys.expected:ExpectedLimits",
    "Fit": "io.loaded_fit:LoadedFit",
    "Fits": "each.fits:Fits",
    "FluxBand": "astro.spectral.flux:FluxBand",
    "FluxPoints": "astro.spectral.flux_points:FluxPoints",
    "FluxTable": "io.flux_table:FluxTable",
    "FrequencySearch": "astro.timing.frequency:FrequencySearch",
    "GoodnessOfFit": "toys.goodness:GoodnessOfFit",
    "HTest": "astro.timing.pulsation:HTest",
    "IntegralFlux": "astro.spectral.flux:IntegralFlux",
    "Interval": "results:Interval",
    "LightCurve": "astro.timing.variability:LightCurve",
    "Limit": "results:Limit",
    "LookElsewhere": "toys.elsewhere:LookElsewhere",
    "NullDistribution": "toys.null:NullDistribution",
    "Position": "astro.sky.position:Position",
    "Profile": "inference.profile:Profile",
    "Propagated": "inference.propagate:Propagated",
    "Pulsation": "astro.timing.pulsation:Pulsation",
    "Sensitivity": "astro.spectral.sensitivity:Sensitivity",
    "TailProbability": "toys.tail:TailProbability",
    "ToyCoverage": "toys.coverage:ToyCoverage",
    "Variability": "astro.timing.variability:Variability",
    "Wilks": "inference.wilks:Wilks",
}
"""Each is made again from its fields. A field that is added later needs a default."""

SUMMARIES = {
    "bayesian_coverage": "toys.bayes:_summary",
    "compare": "toys.compare:_summary",
    "coverage": "toys.coverage:_summary",
    "estimates": "toys.estimates:_summary",
    "expected_limits": "toys.expected:_summary",
    "goodness_of_fit": "toys.goodness:_summary",
    "look_elsewhere": "toys.elsewhere:_summary",
    "look_elsewhere_weighted": "toys.elsewhere:_weighted_summary",
    "null_distribution": "toys.null:_summary",
    "tail_probability": "toys.tail:tail_summary",
}
"""The functions that `merge` calls to make a result from toys."""


@cache
def resolve(place: str) -> Any:
    """Return what an entry of a registry stands for."""
    return resolve_name(f"gammalike.{place}")


def name_of(thing: Any, registry: dict[str, str]) -> str:
    """Return the key of a class or a function."""
    for name, place in registry.items():
        if resolve(place) is thing:
            return name
    raise TypeError(f"{thing.__name__} is not one of the results that gammalike can save")
