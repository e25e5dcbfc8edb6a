"""Spectra from Gammapy's data sets."""

from typing import Any

import numpy as np

from gammalike.astro.spectrum import Spectrum, checked_for_response
from gammalike.instrument.response import Response
from gammalike.numerics.arrays import Array, Mask


def from_gammapy(dataset: Any) -> Spectrum:
    r"""Convert a Gammapy ``SpectrumDatasetOnOff`` or ``SpectrumDataset``.

    Channels outside its safe mask or its fit mask are not used. With ``min_off=0`` the cost is
    Gammapy's WSTAT. For known backgrounds it exceeds Gammapy's Cash statistic by the constant
    :math:`2 \sum (n \ln n - n)`.

    Rebinning leaves alpha undefined in channels without OFF counts. They are kept, with the alpha
    of their neighbours, and the spectrum's notes say so.

    Parameters
    ----------
    dataset : SpectrumDatasetOnOff or SpectrumDataset
        Its source models are not taken over. A background model is, at its present values.

    Returns
    -------
    Spectrum
        In TeV, cm and s.

    Examples
    --------
    >>> from gammapy.datasets import SpectrumDatasetOnOff
    >>> import gammalike as gl
    >>> path = "$GAMMAPY_DATA/joint-crab/spectra/hess/pha_obs23523.fits"
    >>> gl.from_gammapy(SpectrumDatasetOnOff.read(path)).cost(gl.spectra.power_law)
    <OnOff: 41 of 80 bins; parameters amplitude, index>
    """
    _check(dataset)
    response = _response(dataset)
    if dataset.mask is None:
        good = np.ones(dataset.counts.data.size, bool)
    else:
        good = dataset.mask.data.ravel().astype(bool)
    fields = _observation(dataset)
    templates = [model for model in dataset.models or () if "TemplateNPredModel" in model.tag]
    if dataset.tag == "SpectrumDatasetOnOff":
        if templates:
            raise ValueError(
                f"dataset {dataset.name!r} has a template of counts beside its OFF counts"
            )
        fields["n_off"] = _per_channel(dataset.counts_off, good)
        fields["alpha"], fields["notes"] = _alpha(dataset, good)
    else:
        backgrounds = [dataset.npred_background()] if dataset.background is not None else []
        backgrounds += [dataset.npred_signal(model_names=[model.name]) for model in templates]
        if backgrounds:
            fields["background"] = sum(_per_channel(part, good) for part in backgrounds)
    n_on = _per_channel(dataset.counts, good)
    return checked_for_response(Spectrum(n_on, response, good, **fields))


def _check(dataset: Any) -> None:
    """Raise unless this is a complete spectrum, with energy as its only axis."""
    if getattr(dataset, "tag", None) not in ("SpectrumDataset", "SpectrumDatasetOnOff"):
        raise TypeError(
            f"dataset must be one Gammapy spectrum data set, not {type(dataset).__name__}"
        )
    if dataset.stat_type not in ("cash", "wstat"):
        raise ValueError(
            f"dataset {dataset.name!r} has the statistic {dataset.stat_type!r}, not cash or wstat"
        )
    required = ["counts", "exposure"]
    if dataset.tag == "SpectrumDatasetOnOff":
        required += ["counts_off", "acceptance", "acceptance_off"]
    for name in required:
        if getattr(dataset, name) is None:
            raise ValueError(f"dataset {dataset.name!r} has no {name}")
    if dataset.counts.data.size != dataset.counts.geom.axes["energy"].nbin:
        raise ValueError(f"dataset {dataset.name!r} has more axes than energy")


def _response(dataset: Any) -> Response:
    axis = dataset.counts.geom.axes["energy"]
    true_axis = dataset.exposure.geom.axes["energy_true"]
    edges = axis.edges.to_value("TeV")
    true_edges = true_axis.edges.to_value("TeV")
    if dataset.edisp is None:
        migration = _overlap(true_edges, edges)
    else:
        migration = dataset.edisp.get_edisp_kernel(energy_axis=axis).pdf_matrix
    exposure = dataset.exposure.quantity.ravel()
    return Response(edges, exposure, true_edges=true_edges, migration=migration)


def _observation(dataset: Any) -> dict[str, Any]:
    """Return the name, the live time and the times, as far as they are known."""
    fields = {"name": dataset.name, "livetime": dataset.exposure.meta.get("livetime")}
    if dataset.gti is not None and len(dataset.gti.table):
        fields["start"] = dataset.gti.time_start.min()
        fields["stop"] = dataset.gti.time_stop.max()
        fields["time_scale"] = dataset.gti.time_start.scale.upper()
    return fields


def _per_channel(region_map: Any, good: Mask) -> Array:
    """Return a map's values, without the NaN that stacking leaves in masked channels."""
    values = np.ravel(region_map.quantity.to_value(""))
    usable = np.isfinite(values) & (values > 0)
    return np.where(good | usable, values, 0.0)


def _alpha(dataset: Any, good: Mask) -> tuple[Array, tuple[str, ...]]:
    """Return alpha, interpolated where it is undefined, and a note if that is in good channels."""
    with np.errstate(all="ignore"):  # dataset.alpha would turn NaN and infinity into numbers
        alpha = np.ravel(
            (dataset.acceptance.quantity / dataset.acceptance_off.quantity).to_value("")
        )
    is_defined = np.isfinite(alpha) & (alpha > 0)
    missing = good & ~is_defined
    if not missing.any():
        return np.where(is_defined, alpha, 1.0), ()
    if not is_defined.any():
        raise ValueError(
            f"dataset {dataset.name!r} has no alpha in any channel, as when it is rebinned "
            "without OFF counts; convert it before rebinning"
        )
    known = np.flatnonzero(is_defined)
    note = f"alpha is undefined in {missing.sum()} channels, which take that of their neighbours"
    return np.interp(np.arange(len(alpha)), known, alpha[known]), (note,)


def _overlap(true_edges: Array, edges: Array) -> Array:
    """Return the share of each true bin in each channel, as Gammapy does without dispersion."""
    lower = np.maximum.outer(true_edges[:-1], edges[:-1])
    upper = np.minimum.outer(true_edges[1:], edges[1:])
    return np.asarray((upper - lower).clip(0) / np.diff(true_edges)[:, None])
