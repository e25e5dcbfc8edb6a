"""A simulated field, and its maps by the manual's recipe and by Gammapy."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import gammalike as gl

HALF = 7


class Field(NamedTuple):
    counts: np.ndarray
    background: np.ndarray
    exposure: np.ndarray
    kernel: np.ndarray


class Maps(NamedTuple):
    ts: np.ndarray
    flux: np.ndarray
    limit: np.ndarray


def field(size):
    """A source of 12 sigma in uneven exposure, with a margin for the kernel."""
    x, y = np.indices((size + 2 * HALF,) * 2) - size // 2 - HALF
    exposure = 1e11 * (1 + x / (2 * size))
    background = 2e-11 * exposure * (1 + y / (3 * size))
    psf = np.exp(-(x**2 + y**2) / 8) / (8 * np.pi)
    counts = np.random.default_rng(1).poisson(background + 1.5e-9 * exposure * psf)
    kernel = psf[(abs(x) <= HALF) & (abs(y) <= HALF)].reshape(2 * HALF + 1, -1)
    return Field(counts, background, exposure, kernel / kernel.sum())


def with_gammalike(field, method="corrected"):
    def patches(image):
        return sliding_window_view(image, field.kernel.shape).reshape(-1, *field.kernel.shape)

    cost = gl.CStat(
        patches(field.counts),
        patches(field.exposure) * field.kernel,
        lambda x, flux: flux * x,
        background=patches(field.background),
    )
    fits = gl.fit_each(cost, {"flux": 1e-10})
    ts = gl.wilks(fits, {"flux": 0}).ts
    limit = gl.upper_limit(fits, "flux", method=method, sigma=2).value
    return Maps(ts, fits.values["flux"], limit)


def with_gammapy(field):
    """A function that runs the estimator, and gives the pixels within the margin."""
    from astropy import units as u
    from gammapy.datasets import MapDataset
    from gammapy.estimators import TSMapEstimator
    from gammapy.maps import Map, MapAxis, WcsGeom
    from gammapy.modeling.models import (
        GaussianSpatialModel,
        PowerLawSpectralModel,
        SkyModel,
    )

    axis = MapAxis.from_energy_edges([1, 10] * u.TeV)
    geom = WcsGeom.create(npix=len(field.counts), binsz=0.02, axes=[axis])
    true = geom.as_energy_true
    dataset = MapDataset(
        counts=Map.from_geom(geom, data=field.counts[None].astype(float)),
        background=Map.from_geom(geom, data=field.background[None]),
        exposure=Map.from_geom(true, data=field.exposure[None], unit="cm2 s"),
        mask_safe=Map.from_geom(geom, data=np.ones(geom.data_shape, bool)),
    )

    class OnKernel(TSMapEstimator):
        def estimate_kernel(self, dataset):
            own = geom.to_odd_npix(max_radius=HALF * 0.02 * u.deg)
            return Map.from_geom(own, data=field.kernel[None])

    model = SkyModel(PowerLawSpectralModel(), GaussianSpatialModel(sigma="0.04 deg"))
    estimator = OnKernel(model, selection_optional=["ul"], n_sigma_ul=2, rtol=1e-4)

    def estimate():
        maps = estimator.run(dataset)
        inner = (0, slice(HALF, -HALF), slice(HALF, -HALF))
        found = maps.ts.data, *(m.quantity.to_value("cm-2 s-1") for m in (maps.flux, maps.flux_ul))
        return Maps(*(values[inner].ravel() for values in found))

    return estimate
