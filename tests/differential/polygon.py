"""Whether points lie outside of a contour, which is known only at its corners."""

import numpy as np
from matplotlib.path import Path

# An allowed point may lie this share of a chord's length outside of it. On an ellipse the edge
# bulges by 0.03. A chord from one bound to another cuts a right angle, which is about 0.5 away.
CHORD_SLACK = 0.3
CORNER_SLACK = 0.6


def is_outside(polygon, slacks, points):
    """Which points lie outside of a polygon by more than the slack of its chords."""
    # Lengths are measured on axes along which the polygon is as wide as it is long.
    centre = polygon.mean(axis=0)
    extent = np.ptp(polygon, axis=0)
    if not extent.all():
        return np.ones(len(points), bool)
    _, spreads, axes = np.linalg.svd((polygon - centre) / extent, full_matrices=False)
    whitening = axes.T / spreads.clip(1e-12) / extent[:, None]
    corners = (polygon - centre) @ whitening
    # The polygon is now smaller than 1, and the clip keeps squares finite.
    points = ((points - centre) @ whitening).clip(-1e6, 1e6)

    chords = np.roll(corners, -1, axis=0) - corners
    lengths = np.linalg.norm(chords, axis=1).clip(1e-12)
    offsets = points[:, None] - corners
    along = (np.sum(offsets * chords, axis=2) / lengths**2).clip(0, 1)
    distances = np.linalg.norm(offsets - along[..., None] * chords, axis=2)
    is_near = np.any(distances <= slacks * lengths, axis=1)
    return ~is_near & ~Path(corners).contains_points(points)
