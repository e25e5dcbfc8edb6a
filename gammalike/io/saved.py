"""Results as versioned JSON.

Numbers, strings and lists are JSON's own. Anything else is an object whose ``type`` says what it
is, and floats that JSON lacks are written as "nan", "inf" and "-inf".
"""

import dataclasses
import inspect
import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gammalike.fitting.result import Fit
from gammalike.fitting.values import Values
from gammalike.inputs import checks
from gammalike.io.atomic import replacing
from gammalike.io.fits import PathLike
from gammalike.io.loaded_fit import LoadedFit, numbers_of
from gammalike.io.registry import RESULTS, SUMMARIES, name_of, resolve
from gammalike.results import Result
from gammalike.toys.runs import Run, finish

FORMAT = "gammalike result"
VERSION = 1
"""Raised whenever an older reader would misread a file."""

_SIZES = (8, 16, 32, 64)
_DTYPES = {"bool", "str", "float32", "float64"}
_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in _SIZES}


class _UnknownError(ValueError):
    """A file holds something that only a later version can have written."""


def save(result: Any, path: PathLike) -> None:
    """Write a result to a JSON file, which `load` reads in this and every later version.

    Every number is kept exactly. A fit is saved without its data and its model. An existing file
    is replaced, but only once the new one is complete.

    Parameters
    ----------
    result : result, or list or dict of results
        Anything that a fit, a test, a limit, toys or an astronomical helper returned. A list or
        dict may also hold numbers, text, arrays and quantities, such as the masses of a scan.
    path : path-like
        The file.

    Examples
    --------
    >>> import tempfile
    >>> import gammalike as gl
    >>> fit = gl.fit(gl.CStat(16), {"signal": 9})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gl.save(fit, f"{folder}/fit.json")
    ...     gl.load(f"{folder}/fit.json").fval == fit.fval
    True
    """
    if not isinstance(result, Result | list | tuple | Mapping):
        raise TypeError(
            f"result must be a result of gammalike, not {type(result).__name__}; "
            "for a Minuit, save gl.fit(minuit)"
        )
    content = {"format": FORMAT, "version": VERSION, "result": _encode(result)}
    with replacing(path) as draft, open(draft, "w", encoding="utf-8") as file:
        file.write(json.dumps(content, allow_nan=False) + "\n")


def load(path: PathLike) -> Any:
    """Read what `save` wrote. Nothing in the file is executed.

    Toys merge with others, loaded or fresh. A fit prints and works in `propagate`, but helpers
    that need its cost refuse it.

    Returns
    -------
    object
        What was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not from `save`, or is from a newer version.

    Examples
    --------
    >>> import tempfile
    >>> import gammalike as gl
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gl.save(gl.fit(gl.CStat(16), {"signal": 9}), f"{folder}/fit.json")
    ...     fit = gl.load(f"{folder}/fit.json")
    >>> round(gl.propagate(lambda signal: signal / 2, fit).error, 2)
    2.0
    """
    try:
        content = json.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is not a result that gammalike saved")
    try:
        if content["version"] not in range(1, VERSION + 1):
            raise _UnknownError(f"format version {content['version']!r}")
        return _decode(content["result"])
    except _UnknownError as error:
        raise ValueError(
            f"{path} has the unknown {error}: it is damaged, or needs a newer gammalike"
        ) from None
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from error
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _encode(value: Any) -> Any:
    match value:
        case np.generic() if not isinstance(value.item(), np.generic):  # as a long double is
            return _encode(value.item())
        case float() if not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item) for item in value]
        case tuple():
            return {"type": "tuple", "items": [_encode(item) for item in value]}
        case Mapping():
            return {"type": "dict", "items": [_encode([*pair]) for pair in value.items()]}
        case Values():
            return {"type": "values", "names": list(value.names), "data": _flat(value)}
        case np.ndarray() if getattr(value, "unit", None) is None:
            return _encode_array(value)
        case np.ndarray(unit=unit, value=numbers) if not hasattr(value, "mask"):  # type: ignore[misc]
            return {"type": "quantity", "unit": _unit_text(unit), "value": _encode(numbers)}
        case Result():
            return _encode_result(value)
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def _unit_text(unit: Any) -> str:
    """Return a text that astropy reads as this very unit, with all digits of any scale."""
    units = checks.optional("astropy.units", "fits")
    text = str(unit)
    if isinstance(unit, units.CompositeUnit) and unit.scale != 1:
        text = f"{float(unit.scale)!r} {units.CompositeUnit(1, unit.bases, unit.powers)}"
    if units.Unit(text, parse_strict="silent") != unit:
        raise TypeError(f"the unit {text!r} cannot be saved; convert to one that astropy knows")
    return text


def _encode_array(array: Any) -> dict[str, Any]:
    dtype = "str" if array.dtype.kind == "U" else array.dtype.name
    if dtype not in _DTYPES:
        raise TypeError(f"an array of {dtype} cannot be saved")
    encoded = {"type": "array", "dtype": dtype, "shape": array.shape, "data": _flat(array)}
    if np.ma.isMaskedArray(array):
        encoded["mask"] = _flat(np.ma.getmaskarray(array))
    return encoded


def _flat(array: Any) -> list[Any]:
    values = np.asarray(array).ravel()
    items: list[Any] = values.tolist()
    if values.dtype.kind == "f":
        for i in np.flatnonzero(~np.isfinite(values)):
            items[i] = str(items[i])
    return items


def _encode_result(result: Result) -> dict[str, Any]:
    if isinstance(result, Fit):
        kind: type = LoadedFit
        fields = numbers_of(result)
    else:
        kind = type(result)
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    origin = fields.pop("origin", None)
    encoded = {"type": "result", "name": name_of(kind, RESULTS), "fields": _each(_encode, fields)}
    if origin is not None:
        maker, run = origin
        encoded["toys"] = {
            "summary": name_of(maker.args[0], SUMMARIES),
            "setup": _each(_encode, maker.keywords),
            "run": _each(_encode, vars(run)),
        }
    return encoded


def _each(function: Callable[[Any], Any], named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: function(value) for name, value in named.items()}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "float":
            return float(value["value"])
        case "tuple":
            return tuple(_decode(value["items"]))
        case "dict":
            return dict(_decode(value["items"]))
        case "values":
            return Values(value["names"], _array(value["data"], "float64", len(value["names"])))
        case "array":
            return _decode_array(value)
        case "quantity":
            units = checks.optional("astropy.units", "fits")
            return _decode(value["value"]) * units.Unit(value["unit"])
        case "result":
            return _decode_result(value)
    raise _UnknownError(f"type {value['type']!r}")


def _array(items: list[Any], dtype: str, shape: Any) -> Any:
    if dtype not in _DTYPES:
        raise _UnknownError(f"type of array {dtype!r}")
    if None in items:  # numpy would take it for NaN
        raise ValueError("an array holds null")
    return np.array(items, dtype).reshape(shape)


def _decode_array(encoded: dict[str, Any]) -> Any:
    array = _array(encoded["data"], encoded["dtype"], encoded["shape"])
    if "mask" not in encoded:
        return array
    return np.ma.masked_array(array, _array(encoded["mask"], "bool", array.shape))


def _decode_result(encoded: dict[str, Any]) -> Result:
    kind = _registered(encoded["name"], RESULTS)
    fields = _each(_decode, encoded["fields"])
    if unknown := fields.keys() - inspect.signature(kind).parameters.keys():
        raise _UnknownError(f"field {min(unknown)!r} of {encoded['name']}")
    if toys := encoded.get("toys"):
        summary = _registered(toys["summary"], SUMMARIES)
        maker = partial(finish, summary, **_each(_decode, toys["setup"]))
        fields["origin"] = maker, Run(**_each(_decode, toys["run"]))
    result: Result = kind(**fields)
    repr(result)  # fails for most fields of a wrong type or size, and better now than later
    return result


def _registered(name: str, registry: dict[str, str]) -> Any:
    if name not in registry:
        raise _UnknownError(f"kind of result {name!r}")
    return resolve(registry[name])
