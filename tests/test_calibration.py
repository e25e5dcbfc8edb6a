"""The calibration table at a small scale, and the means by which it finds a fault."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gammalike as gl
from tests.calibration import report
from tests.calibration.counting import Outcomes
from tests.calibration.families import FAMILIES
from tests.calibration.harness import Promise, Row, Simulation, alarms, between, covers
from tests.support import slow

QUICK = 0.01
STUDIES = [study for family in FAMILIES.values() for study in family.STUDIES]
SAMPLE = [family.STUDIES[0] for family in FAMILIES.values()]


def rows_of(study, scale=1):
    return study.rows([study.work(*chunk) for chunk in study.chunks(scale)])


@pytest.mark.parametrize(
    "study", [*SAMPLE, *slow(s for s in STUDIES if s not in SAMPLE)], ids=lambda study: study.regime
)
def test_no_default_overstates(study):
    assert not [row for row in rows_of(study, QUICK) if row.overstates()]


def test_regimes_have_random_streams_of_their_own():
    assert len({study.regime for study in STUDIES}) == len(STUDIES)


def test_an_exact_sum_is_the_poisson_probability():
    table = Outcomes(3, 0, None)
    limits = table.counting.upper_limit(method="bounded").value
    assert table.chance(limits >= 2, 2, 0) == pytest.approx(1 - np.exp(-2))


def test_limits_that_undercover_are_found_out():
    def experiment(rng):
        counts = gl.Counting(rng.poisson(2, 100), background=0)
        return {
            covers(method, 0.95): lambda m=method: between(0, 2, counts.upper_limit(method=m).value)
            for method in ("bounded", "corrected")
        }

    bounded, corrected = rows_of(Simulation("two counts", experiment, 30))
    assert bounded.overstates() and not corrected.overstates()
    assert bounded.trials == 3000
    assert bounded.measured == pytest.approx(1 - np.exp(-2), abs=4 * bounded.error)
    assert report.table("Limits", [bounded, corrected]).count("overstated") == 1


@pytest.mark.parametrize(
    ("row", "overstates"),
    [
        (Row("", covers("", 0.95), 0.946), False),
        (Row("", covers("", 0.95), 0.944), True),
        (Row("", alarms("", 0.05), 0.1, 0.03, 100), False),
        (Row("", alarms("", 0.05), 0.1, 0.01, 1000), True),
        (Row("", Promise("", "bias"), -0.5, 0.05, 400), True),
        (Row("", covers("", 0.95), 1.0, 0.1, 10, refused=90), True),
    ],
)
def test_verdicts(row, overstates):
    assert row.overstates() == overstates


def test_refusals_are_counted():
    def experiment(rng):
        counts = gl.Counting(rng.choice([-1, 4, 4]), background=1)
        return {covers("limit", 0.95): lambda: counts.upper_limit().value > 1}

    (row,) = rows_of(Simulation("bad counts", experiment, 90))
    assert row.trials + row.refused == 90 and 15 < row.refused < 45


def test_outcomes_from_workers_join_in_one_row():
    study = Simulation("normal", lambda rng: {Promise("mean", "bias"): rng.normal}, 60)
    parts = [pickle.loads(pickle.dumps(study.work(*chunk))) for chunk in study.chunks(1)]
    assert [(row.trials, row.refused) for row in study.rows(parts)] == [(60, 0)]


def test_the_command():
    command = [sys.executable, "-m", "tests.calibration", "--scale", "0.1", "Background 10 "]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True)
    assert b"Of 4 rows, 0 overstate" in done.stdout


def test_a_row_catches_what_it_says():
    row = Row("", alarms("", 0.05), 0.05, 0.004, 3200)
    shares = np.random.default_rng(1).binomial(3200, 0.05 * row.catches(), 300) / 3200
    caught = np.mean([row._replace(measured=share).overstates() for share in shares])
    assert row.catches() < 1.5 and caught == pytest.approx(0.8, abs=0.07)
    assert "only" in report.table("Tests", [row._replace(trials=200)])
