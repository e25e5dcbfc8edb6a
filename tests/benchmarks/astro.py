import numpy as np

import gammalike as gl
from tests.benchmarks.costs import hess_cost, hess_for_gammapy
from tests.benchmarks.harness import need, race


def bench_flux_points():
    datasets = hess_for_gammapy()
    from astropy import units as u
    from gammapy.estimators import FluxPointsEstimator
    from gammapy.modeling.models import PowerLawSpectralModel, SkyModel

    fit = gl.fit(hess_cost(gl.spectra.power_law), {"amplitude": 1e-11, "index": 2})
    amplitude, index = fit.values
    datasets.models = SkyModel(
        PowerLawSpectralModel(index=index, amplitude=amplitude / (u.cm**2 * u.s * u.TeV)),
        name="crab",
    )
    edges = fit.cost[0].x.edges[[37, 40, 44, 48, 52, 56, 60, 64, 69]]
    estimator = FluxPointsEstimator(
        energy_edges=edges * u.TeV, source="crab", selection_optional=["errn-errp", "ul", "scan"]
    )

    def ours():
        return gl.flux_points(fit, edges, sigma=2, method="bounded").flux_limit

    def theirs():
        return estimator.run(datasets).dnde_ul.quantity.to_value("cm-2 s-1 TeV-1").ravel()

    np.testing.assert_allclose(ours(), theirs(), rtol=2e-3)
    task = "Eight H.E.S.S. flux points with errors, limits and curves"
    yield race(task, "Gammapy `FluxPointsEstimator`", ours, theirs, 100, rounds=2)


def bench_frequency_search():
    z_n_search = need("stingray") and need("stingray.pulse.search").z_n_search
    frequencies = np.linspace(1, 3, 10**4)
    for events in 2000, 10**5:
        lists = np.sort(np.random.default_rng(1).uniform(0, 1e3, (5, events)))

        def ours(lists=lists):
            return [gl.frequency_search(times, frequencies, (0, 1e3), rng=1) for times in lists]

        def theirs(lists=lists):
            return [z_n_search(times, frequencies, nharm=1) for times in lists]

        task = f"Search of {events:,} events over 10,000 frequencies, without a peak"
        yield race(task, "Stingray `z_n_search`", ours, theirs, 0.5, (5, 5), rounds=1)
