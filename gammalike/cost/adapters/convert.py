"""From any cost to one whose law is known, and back."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import iminuit.cost
from iminuit.util import describe

from gammalike.cost._iminuit import model_of, overrides, with_own_data
from gammalike.cost.adapters.base import Adapter, Call
from gammalike.cost.adapters.histograms import ExtendedHistogram, ShapeHistogram
from gammalike.cost.adapters.squares import Squares
from gammalike.cost.adapters.template import Templates
from gammalike.cost.adapters.unbinned import EventList
from gammalike.cost.base import Cost
from gammalike.cost.sum import Sum
from gammalike.inputs.model import Model

_ADAPTERS: dict[type, type[Adapter]] = {
    iminuit.cost.ExtendedBinnedNLL: ExtendedHistogram,
    iminuit.cost.BinnedNLL: ShapeHistogram,
    iminuit.cost.ExtendedUnbinnedNLL: EventList,
    iminuit.cost.UnbinnedNLL: EventList,
    iminuit.cost.LeastSquares: Squares,
    iminuit.cost.Template: Templates,
}
_UNBINNED = iminuit.cost.ExtendedUnbinnedNLL | iminuit.cost.UnbinnedNLL | EventList


def adapted(cost: Any, call: Call | None = None, domain: Any = None) -> Any:
    """Return a cost that later assignments to the original do not reach, with its laws known.

    ``call`` is needed if Minuit knows more about the parameters than the cost does. ``domain`` is
    that of iminuit's unbinned costs, or a mapping from each of them to its own.
    """
    if isinstance(cost, iminuit.cost.CostSum) and not isinstance(cost, Cost):
        return _adapted_sum(cost, call, domain)
    own = _adapted_term(cost, call)
    domain = domain.get(cost) if isinstance(domain, Mapping) else domain
    return own.on(domain) if isinstance(own, EventList) and domain is not None else own


def _adapted_sum(cost: Any, call: Call | None, domain: Any) -> Any:
    """Return a sum of adapted terms. If it is called with one array, so is each of them."""
    terms = list(Sum(cost))
    if call is None or len(call.parameters) == len(describe(cost)):
        return Sum(*(adapted(term, None, domain) for term in terms))
    if any(isinstance(term, Cost) or why_no_law(term) for term in terms):
        return with_own_data(cost)
    return Sum(*(adapted(term, call, domain) for term in terms))


def _adapted_term(cost: Any, call: Call | None) -> Any:
    if isinstance(cost, Cost):
        return copy.copy(cost)
    if not isinstance(cost, iminuit.cost.Cost):
        return cost
    if why_no_law(cost):
        return with_own_data(cost)
    call = call or Call(describe(cost, annotations=True))
    has_model = not isinstance(cost, iminuit.cost.Template)
    if has_model and Model(model_of(cost)).takes_array(len(call.parameters)):
        call = call._replace(takes_array=True)
    return _ADAPTERS[_base_of(cost)](with_own_data(cost), call)


def exported(cost: Any) -> Any:
    """Return a new copy of a cost, with iminuit's terms in their own form again."""
    if isinstance(cost, Adapter):
        return cost.exported()
    if isinstance(cost, Sum):
        return Sum(*map(exported, cost))
    if isinstance(cost, Cost):
        return copy.copy(cost)
    return with_own_data(cost) if isinstance(cost, iminuit.cost.Cost) else cost


def why_no_law(cost: Any) -> str | None:
    """Return why one of iminuit's costs has no adapter, if it has none."""
    base = _base_of(cost)
    if base is object:
        return "its probability law is not known"
    if own := overrides(cost, base):
        return f"it overrides {own[0]} of {base.__name__}, so its probability law is not known"
    return _ADAPTERS[base].flaw(cost)


def check_domain_is_used(cost: Any, domain: Any) -> None:
    """Raise if a domain was given for what is not one of iminuit's unbinned costs."""
    terms = list(Sum(cost)) if isinstance(cost, iminuit.cost.Cost) else []
    unbinned = [term for term in terms if isinstance(term, _UNBINNED)]
    if not unbinned:
        raise ValueError(
            "domain is for iminuit's UnbinnedNLL and ExtendedUnbinnedNLL, and the cost has neither"
        )
    if isinstance(domain, Mapping) and not all(key in unbinned for key in domain):
        raise ValueError("the keys of domain must be unbinned terms of the cost itself")


def _base_of(cost: Any) -> type:
    return next((kind for kind in _ADAPTERS if isinstance(cost, kind)), object)
