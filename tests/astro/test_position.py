import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord

import gammalike as gl
from tests.support import case, real_table


@pytest.mark.parametrize(
    ("psf", "key"), [(gl.psf.gaussian, "own"), (gl.psf.double_gaussian, "own_two_gaussians")]
)
def test_crab(psf, key):
    events, own = real_table("hess-derived/crab_events.csv"), case("crab_position")[key]
    found = gl.fit_position(events["ra_deg"], events["dec_deg"], (83.6, 22.0), 0.4, psf)

    values, errors = np.array(found.fit.values), np.array(found.fit.errors)
    values[2:4] = (found.ra, found.dec)
    errors[2:4] = found.errors / [np.cos(np.radians(found.dec)), 1]
    assert np.abs((values - own["values"]) / own["errors"]).max() < 0.02
    np.testing.assert_allclose(errors, own["errors"], rtol=0.01)
    # The reference takes the circle for flat, which makes it larger by a share of radius^2 / 12.
    flat = 2 * values[1] * np.radians(0.4) ** 2 / 12
    assert found.fit.fval + flat == pytest.approx(own["stat"], abs=2e-3)
    if key == "own":
        assert found.ts == pytest.approx(own["ts_detection"], abs=0.01)
        assert found.test(83.63308, 22.0145).ts == pytest.approx(own["ts_offset_2dof"], abs=0.01)


def observe(centre, rng, offset=0.3, signal=150):
    """Events about a source ``offset`` degrees from the centre, placed by astropy."""
    centre = SkyCoord(*centre, unit="deg")
    source = centre.directional_offset_by(70 * u.deg, offset * u.deg)
    parts = [
        origin.directional_offset_by(rng.uniform(0, 360, len(radii)) * u.deg, radii * u.deg)
        for origin, radii in (
            (source, rng.rayleigh(0.08, rng.poisson(signal))),
            (centre, 0.5 * np.sqrt(rng.random(rng.poisson(300)))),
        )
    ]
    return np.hstack([[part.ra.deg, part.dec.deg] for part in parts]), source


@pytest.mark.parametrize("centre", [(359.8, 0), (0.1, -60), (200, 89.8), (0, -90)])
def test_the_same_anywhere_on_the_sky(centre):
    (events, source), (plain, _) = (observe(c, np.random.default_rng(1)) for c in (centre, (90, 0)))
    found = gl.fit_position(*events, centre, 0.5)
    assert SkyCoord(found.ra, found.dec, unit="deg").separation(source).deg < 4 * found.errors.max()
    assert found.errors == pytest.approx(gl.fit_position(*plain, (90, 0), 0.5).errors, rel=0.3)
    ring = found.contour(0.95, size=8)
    radii = (
        SkyCoord(ring.x, ring.y, unit="deg")
        .separation(SkyCoord(found.ra, found.dec, unit="deg"))
        .deg
    )
    major, minor, _ = found.ellipse(0.95)
    assert (radii.max(), radii.min()) == pytest.approx((major, minor), rel=0.1)


@pytest.mark.slow
def test_the_contour_covers():
    rng, covered = np.random.default_rng(1), []
    for _ in range(80):
        events, source = observe((0, 89.9), rng, 0.45, signal=250)
        found = gl.fit_position(
            *events, (0, 89.9), 0.5, fixed={"sigma": 0.08}, limits={"east": (-1, 1)}
        )
        covered.append(found.test(source.ra, source.dec).p_value > 1 - 0.6827)
    assert np.mean(covered) == pytest.approx(0.6827, abs=3 * 0.052)


@pytest.mark.parametrize(
    "psf", [gl.psf.king, lambda r, sigma, gamma: 7 * gl.psf.king(r, sigma, gamma)]
)
def test_containment_against_the_generic_integral(psf):
    cost, args = gl.PointSource([0.1], [0.1], (0, 0), 0.5, psf), [100, 0, 0.3, -0.35, 0.08, 2]
    numerical = gl.Unbinned(cost.events, cost.model, cost.domain, name=cost.parameters)
    assert cost.expected(args) == pytest.approx(numerical.expected(args), rel=1e-4)
    assert cost.expected([100, 0, 0, 0, 0.08, 2]) == pytest.approx(
        100 - 100 / (1 + 0.25 / 4 / 0.08**2), rel=1e-3
    )


def test_point_source_in_toys():
    events, _ = observe((10, 10), np.random.default_rng(1))
    fit = gl.fit_position(*events * u.deg, (10, 10), 30 * u.arcmin).fit
    toys = gl.toys.estimates(fit, n=60, rng=1)
    assert not toys.failed and np.all(np.abs(toys.bias) < 4 * toys.bias_error)
    np.testing.assert_allclose(toys.pull_width, 1, atol=0.35)


def test_bad_input():
    with pytest.raises(ValueError, match="dec must be between"):
        gl.PointSource([1], [91], (0, 0), 1)
    with pytest.raises(ValueError, match="only 0 events"):
        gl.fit_position(np.radians([83, 84]), np.radians([22, 22]), (83, 22), 1)
    with pytest.raises(ValueError, match=r"start lacks .* width"):
        gl.fit_position([0, 0.1], [0, 0.1], (0, 0), 1, lambda r, width: np.exp(-r / width))


@pytest.mark.slow
def test_a_chance_clump_is_no_source():
    ra, dec = np.random.default_rng(121).uniform(-0.5, 0.5, (2, 1000))
    with pytest.raises(gl.FitError, match="too faint to fit the PSF"):
        gl.fit_position(ra, dec, SkyCoord(0, 0, unit="deg"), 0.5)
    assert "fluctuation" in str(
        gl.fit_position(ra, dec, (0, 0), 0.5, fixed={"sigma": 5 * u.arcmin})
    )


@pytest.mark.slow
def test_a_tabulated_psf():
    radii, rng = np.linspace(0, 0.6, 60), np.random.default_rng(1)
    for _ in range(6):
        events, _ = observe((0, 0), rng, 0.1, signal=400)
        smooth = gl.fit_position(*events, (0, 0), 0.5, fixed={"sigma": 0.08})
        table = gl.fit_position(
            *events, (0, 0), 0.5, lambda r: np.interp(r, radii, gl.psf.gaussian(radii, 0.08))
        )
        np.testing.assert_allclose(table.errors, smooth.errors, rtol=0.2)
