import subprocess
import sys
import time

import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL
from scipy.stats import ks_2samp

import gammalike as gl
from tests.benchmarks.harness import Row, duration, race

X = np.geomspace(1, 10, 30)
LOG_X = np.log(X)


def curved(x, amplitude, alpha, beta):
    return amplitude * np.exp((-alpha - beta * x) * x)


def line(x, amplitude, height, position):
    return amplitude * np.exp(-1.5 * x) + height * np.exp(-0.5 * ((x - position) / 0.1) ** 2)


def fitted(model, mean, start, limits):
    counts = mean * X**-1.5 / np.mean(X**-1.5)
    return gl.fit(gl.CStat(counts, LOG_X, model), {"amplitude": counts[0], **start}, limits=limits)


def minuit_loop(fit, limits, null, n, rng):
    """One Minuit for all toys, with strategy 0, starts at the truth, and a bare numpy cost."""
    model, truth, ((name, value),) = fit.cost.model, gl.fit(fit, fixed=null).values, null.items()
    means, toy = model(LOG_X, *truth), np.empty(30)

    def cash(*values):
        mu = model(LOG_X, *values)
        return 2 * (mu.sum() - toy @ np.log(mu))

    minuit, ts = Minuit(cash, *truth, name=fit.parameters), []
    minuit.strategy, minuit.print_level = 0, -1
    minuit.limits = [limits.get(parameter) for parameter in fit.parameters]
    errors = np.nan_to_num(fit.errors, nan=0.1)
    for counts in rng.poisson(means, (n, 30)):
        toy[:], minuit.values, minuit.errors = counts, truth, errors
        minuit.fixed[name], minuit.values[name] = True, value
        constrained = minuit.migrad(iterate=1).fval
        minuit.fixed[name] = False
        minuit.values[name] = value + errors[fit.parameters.index(name)] / 10
        ts.append(constrained - minuit.migrad(iterate=1).fval)
    return np.array(ts)


@np.errstate(all="ignore")
def toy_row(task, fit, limits, null, target, comparable=True):
    def ours():
        return gl.toys.null_distribution(fit, null, n=20_000, rng=1, n_jobs=1).ts

    def theirs():
        return minuit_loop(fit, limits, null, 300, np.random.default_rng(1))

    if comparable:
        assert ks_2samp(ours(), theirs(), nan_policy="omit").pvalue > 1e-3
    peer = "tuned Minuit loop" + ("" if comparable else ", with one start and no scan")
    return race(task, peer, ours, theirs, target, (20_000, 300), rounds=3)


def bench_rate():
    start, limits = {"alpha": 1.5, "beta": 0}, {"amplitude": (0, None)}
    # Without a range for the curvature, a toy with two events has no minimum.
    for mean, target, more in ((17, 50, {}), (0.4, 20, {"beta": (-5, 5)})):
        task = f"Toy with two fits, 30 bins of {mean} counts, 3 parameters"
        fit = fitted(curved, mean, start, limits | more)
        yield toy_row(task, fit, limits | more, {"beta": 0}, target)
    limits |= {"height": (0, None), "position": (0, LOG_X[-1])}
    fit = fitted(line, 17, {"height": 1, "position": 1}, limits)
    task = "Toy with a scanned line position, 17 counts"
    yield toy_row(task, fit, limits, {"height": 0}, 20, False)


def peak(x, signal, background, rate):
    """A line over a falling background, as a density that is normalised between 0 and 2."""
    falling = rate * np.exp(-rate * x) / -np.expm1(-2 * rate)
    return signal * np.exp(-50 * (x - 1) ** 2) / np.sqrt(0.02 * np.pi) + background * falling


def draw_background(rng, background, rate):
    return -np.log1p(rng.random(rng.poisson(background)) * np.expm1(-2 * rate)) / rate


def unbinned_loop(fit, n, rng):
    """As `minuit_loop`, with events drawn by the inverse distribution and an analytic integral."""
    truth, toy = gl.fit(fit, fixed={"signal": 0}).values, [None]

    def cost(signal, background, rate):
        return 2 * (signal + background - np.log(peak(toy[0], signal, background, rate)).sum())

    minuit, ts = Minuit(cost, *truth), []
    minuit.strategy, minuit.print_level = 0, -1
    minuit.limits["signal"] = 0, None
    for _ in range(n):
        toy[0] = draw_background(rng, *truth["background", "rate"])
        minuit.values, minuit.errors = truth, fit.errors
        constrained = minuit.fixto("signal", 0).migrad(iterate=1).fval
        minuit.fixed["signal"] = False
        minuit.values["signal"] = fit.errors["signal"] / 10
        ts.append(constrained - minuit.migrad(iterate=1).fval)
    return np.array(ts)


@np.errstate(all="ignore")
def unbinned_row(size, is_iminuits, target):
    rng = np.random.default_rng(1)
    events = np.r_[draw_background(rng, size, 1), rng.normal(1, 0.1, round(size**0.5))]
    start, limits = {"signal": 10, "background": size, "rate": 1}, {"signal": (0, None)}
    if is_iminuits:
        cost = ExtendedUnbinnedNLL(
            events, lambda x, s, b, rate: (s + b, peak(x, s, b, rate)), name=list(start)
        )
        fit = gl.fit(cost, start, limits=limits, domain=(0, 2))
    else:
        cost = gl.Unbinned(events, peak, (0, 2))
        fit = gl.fit(cost, start, limits=limits)

    def ours():
        return gl.toys.null_distribution(fit, {"signal": 0}, rng=1, n_jobs=1).ts

    def theirs():
        return unbinned_loop(fit, 200, np.random.default_rng(1))

    assert abs(np.mean(ours() > 1) - np.mean(theirs() > 1)) < 0.08
    task = f"Toy with two fits, `{type(cost).__name__}` of {size} events, 3 parameters"
    return race(task, "tuned Minuit loop", ours, theirs, target, (10_000, 200), rounds=3)


def bench_unbinned():
    for size, target in ((200, 10), (5000, 50)):
        for is_iminuits in (False, True):
            yield unbinned_row(size, is_iminuits, target)


MASSES = np.geomspace(1, 100, 20)


def three_targets(mass):
    """Fit ON/OFF spectra of an annihilation signal, each with its own J-factor and alpha."""
    response = gl.Response(np.geomspace(0.1, 30, 16), 1e13)
    background = -100 * np.diff(response.edges**-1.2)
    rng = np.random.default_rng(1)

    def annihilation(energy, sv):
        x = energy / mass
        return sv * 1e12 / mass**3 * x**-1.5 * np.exp(-7.8 * x)

    cost = sum(
        gl.OnOff(
            rng.poisson(background),
            rng.poisson(5 * background),
            0.2,
            response,
            annihilation,
            efficiency=gl.LogNormal(j_factor, dex=0.2, name=f"j_{k}"),
            background_scale=gl.Normal(1, 0.015, name=f"alpha_{k}"),
        )
        for k, j_factor in enumerate([1, 0.5, 2])
    )
    return gl.fit(cost, {"sv": 1e-24}, limits={"sv": (0, None)})


def limits_in_a_loop(fit, n, rng):
    truth = gl.fit(fit, fixed={"sv": 0}).values
    start = {"sv": gl.upper_limit(fit, "sv").value / 2}
    toys = (gl.toys.simulate(fit.cost, truth, rng=rng) for _ in range(n))
    fits = (gl.fit(toy, start, limits={"sv": (0, None)}) for toy in toys)
    return [gl.upper_limit(toy, "sv").value for toy in fits]


def bench_expected_limits():
    fits = [three_targets(mass) for mass in MASSES]
    start = time.process_time()
    bands = [gl.toys.expected_limits(fit, "sv", n=1000, rng=1, n_jobs=1) for fit in fits]
    total = time.process_time() - start
    rng = np.random.default_rng(1)
    looped = np.array([limits_in_a_loop(fit, 12, rng) for fit in fits[::5]])
    theirs = (time.process_time() - start - total) / looped.size

    medians = np.array([[band.expected[2]] for band in bands[::5]])
    assert abs(np.mean(looped > medians) - 0.5) < 0.25
    assert not any(band.failed for band in bands)
    ours = total / (1000 * len(MASSES))
    yield Row(
        "Expected limit per toy: 20 masses of 1000 toys, 3 ON/OFF targets, 6 nuisances",
        "a loop of `simulate`, `fit` and `upper_limit`",
        duration(ours),
        duration(theirs),
        f"{theirs / ours:.0f}x, {duration(total)} in all",
        "100x, or 60 s",
    )


def bench_workers():
    fit = fitted(curved, 17, {"alpha": 1.5, "beta": 0}, {})

    def on(n_jobs):
        return lambda: gl.toys.null_distribution(fit, {"beta": 0}, n=200_000, rng=1, n_jobs=n_jobs)

    yield race("200,000 toys on two workers", "one", on(2), on(1), 1.6, rounds=3)


TEN_MILLION = """
import gammalike as gl
from tests.benchmarks.toys import curved, fitted
fit = fitted(curved, 17, {"alpha": 1.5, "beta": 0}, {})
toys = gl.toys.null_distribution(fit, {"beta": 0}, n=1e7, rng=1)
print(toys.failed, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3)
"""


def bench_ten_million():
    start = time.perf_counter()
    failed, megabytes = subprocess.check_output([sys.executable, "-c", TEN_MILLION]).split()
    outcome = f"{float(megabytes):.0f} MB, {int(failed)} failed"
    yield Row(
        "1e7 binned toys, one core",
        "",
        duration(time.perf_counter() - start),
        "",
        outcome,
        "under 1 GB",
    )
