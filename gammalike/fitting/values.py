"""Parameter values that read by name or by position, as on Minuit."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Values(np.ndarray):  # type: ignore[type-arg,unused-ignore]
    """A read-only array of one number per parameter, which also takes names as indices."""

    names: tuple[str, ...] = ()

    def __new__(cls, names: Sequence[str], values: Any) -> "Values":
        """Name the values."""
        self = np.array(values, dtype=float).view(cls)
        self.names, self.flags.writeable = tuple(names), False
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise KeyError(f"{key!r} is not one of the parameters {', '.join(self.names)}")
            key = self.names.index(key)
        elif isinstance(key, list | tuple) and key and all(isinstance(k, str) for k in key):
            return np.array([self[k] for k in key])
        item = np.asarray(self)[key]
        return item if item.ndim else float(item)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return Values, (self.names, self.tolist())

    def __deepcopy__(self, memo: Any) -> "Values":
        return Values(self.names, self)

    def __copy__(self) -> "Values":
        return Values(self.names, self)

    def to_dict(self) -> dict[str, float]:
        """Return the values by name."""
        return dict(zip(self.names, self.tolist(), strict=True))

    def __repr__(self) -> str:
        if len(self.names) != self.size:
            return repr(np.asarray(self))
        return f"Values({', '.join(f'{k}={v:.6g}' for k, v in self.to_dict().items())})"

    __str__ = __repr__
