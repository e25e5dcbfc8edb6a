"""Regions for the position of a point source."""

from functools import partial

import numpy as np
from matplotlib.path import Path

import gammalike as gl
from tests.calibration.harness import Simulation, covers, false_alarms

TITLE = "Position"
CENTRE = (10.0, 0.0)  # on the equator, where so small a field is flat
RADIUS = 0.5
PSF = 0.06


def point_source(signal, background, fixed, rng):
    truth = CENTRE + rng.uniform(-0.1, 0.1, 2)
    size = rng.poisson(background)
    offsets = RADIUS * np.sqrt(rng.random(size)) * np.exp(2j * np.pi * rng.random(size))
    events = np.r_[
        rng.normal(truth, PSF, (rng.poisson(signal), 2)),
        CENTRE + np.c_[offsets.real, offsets.imag],
    ]
    found = gl.fit_position(*events.T, CENTRE, RADIUS, fixed=fixed)

    def ellipse_holds():
        ellipse = found.ellipse(0.95)
        east, north = truth - (found.ra, found.dec)
        turned = (north + 1j * east) * np.exp(-1j * np.radians(ellipse.angle))
        return np.hypot(turned.real / ellipse.major, turned.imag / ellipse.minor) <= 1

    return {
        covers("`ellipse`", 0.95): ellipse_holds,
        covers("`contour`", 0.95): lambda: Path(found.contour(0.95).points).contains_point(truth),
        **false_alarms("`test` of the true position", found.test(*truth).p_value),
    }


KNOWN = {"sigma": PSF}
STUDIES = [
    Simulation("8 events over 10, known PSF", partial(point_source, 8, 10, KNOWN), 300),
    Simulation("30 events over 300, known PSF", partial(point_source, 30, 300, KNOWN), 300),
    Simulation("200 events over 300, free PSF", partial(point_source, 200, 300, None), 150),
]
