"""The reference's local minimisers: damped Gauss-Newton steps on many rows, and a simplex."""

import numpy as np
from scipy.optimize import minimize

from tests.differential.likelihood import HUGE, TINY

ITERATIONS = 120
# Every so many iterations the worse half of the starts is given up, down to a few.
CULL_EVERY = 8
SURVIVORS = 5
# A start has converged after so many steps in a row that gain far less than any tolerance.
STALLS = 3
NO_GAIN = 2e-5
# Each step tries these multiples of the last damping.
DAMPINGS = np.array([0.03, 1, 30])
# Relative step of a forward difference: the residuals are good to about 1e-12.
DIFFERENCE = 1e-6


class Descent:
    """Minimisers in coordinates, called x, that are logarithms where the likelihood asks for it."""

    def __init__(self, likelihood):
        self.likelihood = likelihood
        self.names = likelihood.names
        self.is_log = np.isin(self.names, likelihood.logarithmic)
        self.scales = np.array([likelihood.scales.get(name, 1) for name in self.names])

    def to_x(self, points):
        points = np.asarray(points, float)
        return np.where(self.is_log, np.log(points.clip(TINY, HUGE)), points)

    def to_points(self, x):
        points = np.array(x, ndmin=2)
        points[:, self.is_log] = np.exp(points[:, self.is_log].clip(np.log(TINY), np.log(HUGE)))
        return points

    def box(self, ranges):
        """The lower and the upper corner."""
        return self.to_x(np.transpose([ranges[name] for name in self.names]))

    def costs(self, x):
        return self.likelihood(self.to_points(x))

    def descend(self, x, lower, upper, is_wanted):
        """Descend from all rows. Returns their ends, the lowest first, and which have converged.

        Rows for which `is_wanted` is false are the first to be given up.
        """
        x = x.clip(lower, upper)
        costs = self.costs(x)
        damping = np.ones(len(x))
        stalls = np.full(len(x), 0 if np.any(lower < upper) else STALLS)
        active = np.flatnonzero(stalls < STALLS)
        for iteration in range(1, ITERATIONS + 1):
            if not active.size:
                break
            dampings = damping[active, None] * DAMPINGS
            trials = self.steps(x[active], dampings, lower, upper)
            trial_costs = self.costs(trials.reshape(-1, x.shape[1])).reshape(dampings.shape)
            choice = (np.arange(active.size), trial_costs.argmin(axis=1))
            gain = costs[active] - trial_costs[choice]
            better = gain > 0
            x[active[better]] = trials[choice][better]
            costs[active[better]] = trial_costs[choice][better]
            damping[active] = np.where(better, dampings[choice], dampings[:, -1] / DAMPINGS[0])
            stalls[active] = np.where(gain > NO_GAIN, 0, stalls[active] + 1)
            active = active[stalls[active] < STALLS]
            if iteration % CULL_EVERY == 0 and active.size > SURVIVORS:
                ranks = np.lexsort([costs[active], ~is_wanted(x[active])])
                active = active[ranks[: max(active.size // 2, SURVIVORS)]]
        order = np.argsort(costs)
        return x[order], stalls[order] >= STALLS

    @np.errstate(all="ignore")
    def steps(self, x, dampings, lower, upper):
        """Where each row goes with each of its dampings: (rows, dampings, parameters)."""
        free = np.flatnonzero(lower < upper)
        scales = np.where(self.is_log, 1, np.maximum(np.abs(x), self.scales))[:, free]
        shifted = np.repeat(x[:, None], free.size + 1, axis=1)
        shifted[:, 1 + np.arange(free.size), free] += DIFFERENCE * scales
        pieces = self.likelihood.pieces(self.to_points(shifted.reshape(-1, x.shape[1])))
        pieces = pieces.reshape(len(x), free.size + 1, -1)
        jacobian = (pieces[:, 1:] - pieces[:, :1]) / DIFFERENCE
        gradient, root = self.likelihood.slopes(pieces[:, 0], jacobian)

        # A parameter that presses against its bound stays there.
        moves = np.where(gradient > 0, (x > lower)[:, free], (x < upper)[:, free])
        root = root * moves[:, :, None]
        gradient = gradient * moves
        hessian = root @ root.transpose(0, 2, 1)

        # The 1 restrains parameters without effect. The floor keeps the matrix regular.
        diagonal = np.einsum("rpp->rp", hessian)[:, None]
        ridge = dampings[:, :, None] * (1 + 1e-3 * diagonal) + 1e-14 * (1 + diagonal)
        damped = hessian[:, None] + ridge[..., None] * np.eye(free.size)
        step = np.linalg.solve(damped, -gradient[:, None, :, None])[..., 0]
        trials = np.repeat(x[:, None], dampings.shape[1], axis=1)
        trials[:, :, free] += np.nan_to_num(step * scales[:, None])
        return trials.clip(lower, upper)

    def polish(self, x, lower, upper):
        """A simplex search, which does not share the blind spots of Gauss-Newton."""
        free = lower < upper
        if not free.any():
            return x

        def moved(offsets):
            row = x.copy()
            row[free] += offsets * self.scales[free]
            return row.clip(lower, upper)

        size = free.sum()
        simplex = 0.02 * np.vstack([np.zeros(size), np.eye(size)])
        options = {"initial_simplex": simplex, "fatol": 1e-4, "xatol": np.inf, "maxfev": 300}
        found = minimize(
            lambda offsets: self.costs(moved(offsets))[0],
            np.zeros(size),
            method="Nelder-Mead",
            options=options,
        )
        return moved(found.x)
