"""Geometry on the sky, in degrees."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from gammalike.numerics.arrays import Array
from gammalike.stats.kernels import TINY

STERADIAN = np.degrees(1) ** 2
"""In square degrees."""

# Panels of the graded rule grow geometrically from the innermost to 1, three to a decade.
_INNERMOST_PANEL = 1e-7
_PANELS = 22
_NODES_PER_PANEL = 8


def direction(radius: Any, angle: Any) -> Array:
    """Return unit vectors (east, north, up) at a distance from up and an angle from north."""
    radius = np.radians(radius)
    angle = np.radians(angle)
    east = np.sin(radius) * np.sin(angle)
    north = np.sin(radius) * np.cos(angle)
    return np.array([east, north, np.cos(radius)])


def polar(east: Any, north: Any) -> tuple[Any, Any]:
    """Return the distance and the position angle of offsets."""
    return np.hypot(east, north), np.degrees(np.arctan2(east, north))


def cap_area(radius: Any) -> Any:
    """Return the square degrees within a radius."""
    return 4 * np.pi * STERADIAN * np.sin(np.radians(radius) / 2) ** 2


def cap_radius(area: Any) -> Any:
    """Invert `cap_area`."""
    return 2 * np.degrees(np.arcsin(np.sqrt(area / (4 * np.pi * STERADIAN))))


@dataclass(frozen=True)
class Frame:
    """Offsets to the east and north of a centre, which keep distance and angle from it."""

    ra: float
    dec: float

    @cached_property
    def _axes(self) -> Array:
        """The unit vectors east, north and up, as rows in equatorial coordinates."""
        ra = np.radians(self.ra)
        dec = np.radians(self.dec)
        up = np.array([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
        east = np.array([-np.sin(ra), np.cos(ra), 0])
        north = np.cross(up, east)
        return np.array([east, north, up])

    def offsets(self, ra: Any, dec: Any) -> Array:
        """Return (east, north) of sky positions."""
        east, north, up = self._axes @ direction(90 - dec, 90 - ra)
        radius = np.degrees(np.arctan2(np.hypot(east, north), up))
        angle = np.arctan2(east, north)
        return np.array([radius * np.sin(angle), radius * np.cos(angle)])

    def sky(self, east: Any, north: Any) -> Array:
        """Return (ra, dec) of offsets."""
        x, y, z = self._axes.T @ direction(*polar(east, north))
        ra = np.degrees(np.arctan2(y, x)) % 360
        dec = np.degrees(np.arctan2(z, np.hypot(x, y)))
        return np.array([ra, dec])


@cache
def _graded_rule() -> tuple[Array, Array]:
    """Return nodes and weights on (0, 1) that resolve a peak of any width at 0."""
    x, unit_weights = np.polynomial.legendre.leggauss(_NODES_PER_PANEL)
    edges = np.r_[0, np.geomspace(_INNERMOST_PANEL, 1, _PANELS)]
    half_widths = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + half_widths * (x + 1)
    weights = half_widths * unit_weights
    return nodes.ravel(), weights.ravel()


def rings(low: Any, high: Any) -> tuple[Array, Array]:
    """Return radii and the area that each stands for, crowded towards both ends of a range."""
    t, weights = _graded_rule()
    radii = low + (high - low) * np.sin(np.pi * t / 2) ** 2
    widths = (high - low) * np.pi / 2 * np.sin(np.pi * t) * weights
    circumferences = 360 * np.sin(np.radians(radii))
    return radii, circumferences * widths


@cache
def whole_sky() -> tuple[Array, Array]:
    """Return `rings` that cover the sphere."""
    return rings(0, 180)


def separation(area: Array, turns: Array, east: float, north: float) -> Array:
    """Return the angle from offsets to points given by their enclosed area and position angle."""
    radius, angle = polar(east, north)
    # A cap's share of the sphere is the haversine of its radius. In those terms the law of
    # cosines is hav(separation) = a + b - 2 a b - 2 sqrt(a (1 - a) b (1 - b)) cos(angle between).
    sphere_area = cap_area(180)
    a = area / sphere_area
    b = cap_area(radius) / sphere_area
    angle_between = 2 * np.pi * (turns - angle / 360)
    cross = np.sqrt(a * (1 - a) * b * (1 - b)) * np.cos(angle_between)
    haversine = np.abs(a + b - 2 * (a * b + cross))
    return np.asarray(cap_radius(haversine * sphere_area))


def ring_share(ring: Array, offset: float, radius: float) -> Array:
    """Return the share inside a circle of rings about a point ``offset`` from its centre."""
    r = np.radians(ring)
    d = np.radians(offset)
    edge = np.radians(radius)
    # A ring crosses the circle at the angles +-phi from the direction to the centre, where
    # hav(phi) = (hav(edge) - hav(r - d)) / (sin(r) sin(d)). The share inside is phi / pi.
    difference = np.sin((edge + r - d) / 2) * np.sin((edge - r + d) / 2)
    haversine = difference / (np.sin(r) * np.sin(d) + TINY)
    return np.asarray(2 / np.pi * np.arcsin(np.sqrt(haversine.clip(0, 1))))
