"""What a notebook shows of a fit beside its values: the correlations and a figure."""

import base64
import io
from contextlib import suppress
from typing import Any

import numpy as np

from gammalike.numerics.arrays import Array
from gammalike.printing import tag

_MOST_PARAMETERS = 20  # in a matrix that can still be read
_MOST_PANELS = 9


def correlations(names: tuple[str, ...], covariance: Array) -> str:
    """Return the correlation matrix of the parameters with errors, in iminuit's colours."""
    errors = np.sqrt(np.diag(covariance))
    shown = np.flatnonzero(errors > 0)
    if not 1 < len(shown) <= _MOST_PARAMETERS:
        return ""
    rows = [[tag("th", "correlation"), *(tag("th", names[j]) for j in shown)]]
    for i in shown:
        values = covariance[i, shown] / errors[i] / errors[shown]
        cells = [
            tag("td", f"{value:z.2f}", "" if j == i else _colour(value))
            for j, value in zip(shown, values, strict=True)
        ]
        rows.append([tag("th", names[i]), *cells])
    return "<table>" + "".join(f"<tr>{''.join(row)}</tr>" for row in rows) + "</table>"


def _colour(correlation: float) -> str:
    pale = round(250 - 140 * abs(correlation))
    red, blue = (250, pale) if correlation > 0 else (pale, 250)
    return f"background: rgb({red}, {pale}, {blue}); color: black;"


def figure(cost: Any, values: Array) -> str:
    """Return the cost's own picture of data and model, if it has one."""
    from matplotlib import pyplot as plt

    panels = len(cost) if hasattr(cost, "split") else 1
    if not hasattr(cost, "visualize") or panels > _MOST_PANELS:
        return ""
    picture = io.BytesIO()
    scale = np.ceil(np.sqrt(panels)) ** 0.6
    known = set(plt.get_fignums())
    is_drawn = False
    with plt.ioff(), suppress(Exception):  # a user's own drawing may fail in any way
        plt.figure(figsize=(5 * scale, 3.2 * scale), layout="constrained")
        cost.visualize(values)
        plt.savefig(picture, format="png", dpi=90)
        is_drawn = any(ax.has_data() for ax in plt.gcf().axes)
    for number in set(plt.get_fignums()) - known:
        plt.close(number)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="data and fit" src="data:image/png;base64,{data}">' if is_drawn else ""
