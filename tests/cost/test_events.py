"""The law that all lists of events share."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import gammalike as gl

RESPONSE = gl.Response([1, 2, 4, 8], exposure=1.0)
ON = [1.2, 3.0, 1.5, 7.0]
OFF = [1.1, 2.0, 5.0]


def flat(x, rate):
    return rate


def on_off(on=ON, off=OFF, **options):
    return gl.UnbinnedOnOff(on, off, 0.5, RESPONSE, gl.spectra.power_law, flat, **options)


def test_nodes_hold_the_expected_counts():
    def line(x, signal, position):
        return signal * stats.norm.pdf(x, position, 1e-3)

    cost = gl.Unbinned([0.2], line, (0, 1), background=lambda x: 6 * x)
    term = cost.nodes([5, 0.37])
    assert not term.data[0].any()
    assert term.predict([5, 0.37])[0].sum() == approx(8)
    assert term.predict([2, 0.37])[0].sum() == approx(5)


def test_nodes_of_two_lists():
    (means,) = on_off().nodes([8, 2, 3]).predict([8, 2, 3])
    assert means.sum() == approx(8 * 7 / 8 + 1.5 * 3 * 7)


def test_the_nodes_of_a_fixed_number_of_events_share_that_number():
    nodes = gl.Unbinned([0.2, 0.7], flat, (0, 1), extended=False).nodes([1])
    assert not nodes.law.counts_events
    assert nodes.predict([5])[0].sum() == pytest.approx(2)


def test_masks_of_on_and_off_events():
    cost = on_off(mask=([True, False, True, True], None))
    assert cost(8, 2, 3) == approx(on_off([1.2, 1.5, 7.0])(8, 2, 3))
    cost.mask = None, np.array(OFF) > 1.5
    assert cost(8, 2, 3) == approx(on_off(off=[2.0, 5.0])(8, 2, 3))
    cost.mask = None
    assert cost(8, 2, 3) == approx(on_off()(8, 2, 3))
    with pytest.raises(TypeError, match="mask must be a pair"):
        cost.mask = [True, False]


def test_masked_input_stays_out_of_on_and_off_events():
    cost = on_off(np.ma.masked_greater([*ON, 99], 8))
    cost.mask = None
    cost.alpha = 0.5
    assert cost(8, 2, 3) == approx(on_off()(8, 2, 3))
    cost.on_events = ON[:2]
    assert cost(8, 2, 3) == approx(on_off(ON[:2])(8, 2, 3))


def test_the_mask_of_a_point_source():
    ra, dec = np.array([0.1, 7, 0.3, 359.8]), np.array([0, 0, 0.2, 0.1])
    keep, values = np.array([True, True, False, True]), (2, 1, 0.1, 0, 0.2)
    cost = gl.PointSource(ra, dec, (0, 0), 1, mask=keep)
    assert cost(*values) == approx(gl.PointSource(ra[keep], dec[keep], (0, 0), 1)(*values))
    cost.mask = None
    assert cost(*values) == approx(gl.PointSource(ra, dec, (0, 0), 1)(*values))
