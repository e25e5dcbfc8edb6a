"""Recognise a signal so weak that its toys leave its shape undetermined."""

import numpy as np

from gammalike.fitting.minimize import minimize
from gammalike.numerics.arrays import moved
from gammalike.toys.engine.experiment import Experiment

_FAINT_TS = 4  # below 2 sigma, most toys leave a shape undetermined


def undetermined(experiment: Experiment) -> list[int]:
    """Return the shape parameters without limits that most toys would leave undetermined."""
    objective = experiment.objective
    if objective.has_range[objective.shapes].all():
        return []
    expected = experiment.expected()
    truth = experiment.truth[:, None]
    for i in objective.free_positions:
        role = objective.roles[i]
        loose = [j for j in role.shapes if objective.free[j] and not objective.has_range[j]]
        if not loose or role.has_pole:
            continue
        with objective.in_use():
            faint = objective.clip(moved(truth, i, role.faint))
            without = minimize(expected.fixing([i, *role.shapes]), faint, tolerance=0.01)
            if np.all(without.value - expected.values(truth) < _FAINT_TS):
                return loose
    return []


def refuse_undetermined(experiment: Experiment) -> None:
    """Raise if the toys' fits would run off to infinity."""
    if loose := [experiment.objective.names[j] for j in undetermined(experiment)]:
        raise ValueError(
            f"the signal is too weak to determine {', '.join(loose)} in toys; fix {loose[0]} at an "
            "assumed value, or bound it with limits="
        )
