"""Objects whose ``dir``, and so their ``help`` and tab completion, lists only what users need."""

from abc import ABCMeta
from collections.abc import Iterable


class _Listing(ABCMeta):
    def __dir__(cls) -> list[str]:
        return _without_internals(cls, super().__dir__())


class Public(metaclass=_Listing):
    """Lists, of what the library's own classes define, only the names in their ``_public``."""

    _public: str = ""

    def __dir__(self) -> list[str]:
        return _without_internals(type(self), super().__dir__())


def _without_internals(cls: type, names: Iterable[str]) -> list[str]:
    ours = [vars(base) for base in cls.__mro__ if base.__module__.startswith("gammalike.")]
    public = {name for members in ours for name in members.get("_public", "").split()}
    public |= set(getattr(cls, "_data", ()))
    defined = {name for members in ours for name in members}
    defined |= {name for members in ours for name in members.get("__annotations__", ())}
    return [name for name in names if name in public or name not in defined or name[0] == "_"]
