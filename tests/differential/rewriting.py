"""Other ways to write one problem. The library gets these, and the reference the plain form."""

import inspect
from dataclasses import dataclass, field

import numpy as np

PLAIN = "plain"
ORIGIN = "origin"
UNIT = "unit"
SCALE = "amplitude scale"
REFERENCE = "reference energy"
ORDER = "order of parameters"
TERMS = "order of terms"
SINGLE = "single precision"
REUSE = "reused output"


@dataclass(frozen=True)
class Rewriting:
    """A value is written as `offset + factor * plain`, and the axis as `origin + unit * plain`."""

    way: str = PLAIN
    origin: float = 0.0
    unit: float = 1.0
    factors: dict = field(default_factory=dict)
    offsets: dict = field(default_factory=dict)
    reference: float = 1.0
    order: tuple = ()

    def __str__(self):
        details = {
            ORIGIN: self.origin,
            UNIT: self.unit,
            SCALE: self.factors,
            REFERENCE: self.reference,
            ORDER: self.order,
        }
        return f"{self.way} {details.get(self.way, '')}".strip()

    @property
    def mixed(self):
        """The parameters whose written value depends on other parameters too."""
        return ("amplitude", "alpha") if self.way == REFERENCE else ()

    def axis(self, x):
        return self.origin + self.unit * np.asarray(x)

    def written(self, name, value):
        return self.offsets.get(name, 0) + self.factors.get(name, 1) * value

    def plain(self, name, value):
        if name not in self.offsets and name not in self.factors:
            return value
        return (value - self.offsets.get(name, 0)) / self.factors.get(name, 1)

    def written_each(self, values):
        return {name: self.written(name, value) for name, value in values.items()}

    def written_point(self, values):
        if self.way == REFERENCE:
            return at_reference(values, self.reference)
        return self.written_each(values)

    def plain_point(self, values):
        if self.way == REFERENCE:
            return at_reference(values, 1 / self.reference)
        return {name: self.plain(name, value) for name, value in values.items()}

    def model(self, plain_model, names, is_density=False):
        """The model of the written axis and parameters. A density is per unit of that axis."""
        order = self.order or names
        outputs = {}

        def model(x, *values):
            if self.way in (ORIGIN, UNIT):
                x = (x - self.origin) / self.unit
            arguments = [x, *self.plain_arguments(names, values)]
            if self.way == SINGLE:
                return np.asarray(plain_model(*map(np.float32, arguments)), np.float32)
            result = plain_model(*arguments)
            if self.way == REUSE:
                output = outputs.setdefault(np.shape(result), np.empty(np.shape(result)))
                output[...] = result
                return output
            return result / self.unit if is_density else result

        return with_signature(model, ["x", *order])

    def integral(self, plain_integral, names):
        def integral(*values):
            return plain_integral(*self.plain_arguments(names, values))

        return with_signature(integral, self.order or names)

    def plain_arguments(self, names, values):
        plain = self.plain_point(dict(zip(self.order or names, values, strict=True)))
        return [plain[name] for name in names]

    def terms(self, masked_cost, size):
        """The cost of all bins, or that of the upper half plus that of the lower."""
        if self.way != TERMS:
            return masked_cost(None)
        is_upper = np.arange(size) >= size // 2
        return masked_cost(is_upper) + masked_cost(~is_upper)


def with_signature(function, names):
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return function


@np.errstate(all="ignore")
def at_reference(values, factor):
    """The parameters of the same spectrum, with its reference energy moved by a factor."""
    log = np.log(factor)
    slope = "alpha" if "alpha" in values else "index"
    curvature = values.get("beta", 0)
    amplitude = values["amplitude"] * np.exp(-(values[slope] + curvature * log) * log)
    return values | {"amplitude": amplitude, slope: values[slope] + 2 * curvature * log}


def draw_rewriting(rng, problem):
    way = str(rng.choice(problem.rewritings))
    names = problem.model_names
    if way == ORIGIN:
        origin = float(rng.choice([-500, 2000, 60_000]))
        return Rewriting(way, origin=origin, offsets=dict.fromkeys(problem.positions, origin))
    if way == UNIT:
        unit = float(rng.choice([1e-6, 1e-3, 1e3, 86_400, 1e9]))
        powers = dict.fromkeys(problem.positions, 1) | problem.powers
        return Rewriting(way, unit=unit, factors={n: unit**power for n, power in powers.items()})
    if way == SCALE:
        scaled = [name for name in names if name in problem.amplitudes]
        return Rewriting(way, factors={n: 10.0 ** int(rng.integers(-15, 16)) for n in scaled})
    if way == REFERENCE:
        return Rewriting(way, reference=float(rng.choice([1e-6, 1e-3, 0.03, 30, 1e3])))
    if way == ORDER:
        return Rewriting(way, order=other_order(rng, names))
    return Rewriting(way)


def other_order(rng, names):
    order = rng.permutation(names).tolist()
    return tuple(order[::-1] if order == names else order)
