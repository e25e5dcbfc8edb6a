"""An OGIP spectrum, put together from the files that it names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gammalike.astro.spectrum import Spectrum, checked_for_response
from gammalike.instrument.bins import Bins
from gammalike.instrument.response import Response
from gammalike.io import pha
from gammalike.io.fits import Extension, Link, PathLike, check_energy_unit, named, opened
from gammalike.io.pha import Channels
from gammalike.io.rmf import read_response
from gammalike.numerics.arrays import Array
from gammalike.numerics.matrices import summed_columns


def read_ogip(
    path: PathLike,
    energy_unit: str = "TeV",
    *,
    background: PathLike | None = None,
    arf: PathLike | None = None,
    rmf: PathLike | None = None,
) -> Spectrum:
    """Read an OGIP spectrum with the background and response files that it names.

    ``alpha`` is the ratio of ``EXPOSURE * BACKSCAL * AREASCAL`` between the ON and the OFF file.
    A background with Gaussian errors is scaled by it. Channels with a bad ``QUALITY`` in either
    file are left out. ``GROUPING`` is not applied, as a Poisson likelihood needs none.
    Net rates with Gaussian errors are grouped, and give a `Chi2`.

    Parameters
    ----------
    path : path-like
        The spectrum, which may be gzipped. ``"file.pha{2}"`` is the second row of a type II file.
    energy_unit : str
        The unit for the edges, and so for a model's energies. Areas become cm2. In a unit other
        than TeV, the model must use plain numbers and no quantities.
    background, arf, rmf : path-like, optional
        Files to use in place of ``BACKFILE``, ``ANCRFILE`` and ``RESPFILE``; "none" for no file.
        A number in braces picks a row, or one of several matrices.

    Returns
    -------
    Spectrum
        Its ``cost`` method gives the likelihood of a model.

    Raises
    ------
    ValueError, FileNotFoundError
        Naming the file and the cause, for anything that is not a spectrum with a response.

    See Also
    --------
    from_gammapy, Spectrum

    Examples
    --------
    >>> import os
    >>> import gammalike as gl
    >>> folder = os.environ["GAMMAPY_DATA"] + "/joint-crab/spectra/hess"
    >>> spectrum = gl.read_ogip(f"{folder}/pha_obs23523.fits")
    >>> spectrum.cost(gl.spectra.power_law, energy_range=(0.66, 30))
    <OnOff: 30 of 80 bins; parameters amplitude, index>
    """
    check_energy_unit(energy_unit)
    link = Link.parse(path)
    with opened(link.path) as tables:
        if any(table.word("EXTNAME").endswith("COUNTS_BANDS") for table in tables):
            raise ValueError("it is in Gammapy's own format; read it there, and use from_gammapy")
        table = pha.spectrum_table(tables, link)
        on = pha.read_source(table)
        if _name(table.value("CORRFILE")) and table.value("CORRSCAL") not in (0, "", None):
            raise ValueError("it needs a correction file (CORRFILE), which is not supported")
        off_link = _background_link(link, table, tables, background)
        off = pha.read_sides(table, on) if off_link is None and background is None else None
        arf_link = _linked(link.path, table, "ANCRFILE", arf)
        rmf_link = _linked(link.path, table, "RESPFILE", rmf)
        if rmf_link is None:
            raise ValueError("it names no response (RESPFILE); pass one with rmf=")
        times = pha.read_times(table, tables)
        source_rows = pha.spectra_in(table)
        if on.error is not None:
            labels, systematic = pha.groups_of(table)
            if off_link is not None or off is not None:
                raise ValueError(
                    "its counts have errors of their own, as if background-subtracted, but it "
                    "names a background too; pass background='none' if it is net"
                )
    response, rows, of_response = read_response(rmf_link, arf_link, on, energy_unit)
    if off_link is not None:
        off = _read_background(off_link, link, source_rows, on)

    per_channel: dict[str, Any] = {"n_on": on.counts, "good": on.good}
    if on.error is not None:
        per_channel["error"] = on.error
    per_channel |= _background_fields(on, off)
    notes = [*on.notes, *of_response, *(off.notes if off else ())]
    if lost := np.delete(on.counts * on.good, rows).sum():
        notes.append(f"{lost:g} counts in channels of zero width are left out")
    spectrum = Spectrum(
        **{name: values[rows] for name, values in per_channel.items()},
        response=response,
        energy_unit=energy_unit,
        name=link.path.name + (f"{{{link.number}}}" if link.number else ""),
        livetime=on.exposure,
        notes=tuple(dict.fromkeys(notes)),
        **times,
    )
    if on.error is not None:
        spectrum = _grouped(spectrum, labels[rows], systematic[rows])
    return checked_for_response(spectrum)


def _grouped(spectrum: Spectrum, labels: Any, systematic: Array) -> Spectrum:
    """Return a net spectrum in the file's groups, for which alone its errors may be given."""
    assert spectrum.error is not None
    response, size = spectrum.response, len(labels)
    groups = Bins((size,), starts=np.flatnonzero(np.diff(labels, prepend=-1)))
    migration = summed_columns(response.migration, np.arange(size), groups.labels())
    edges = response.edges[np.r_[groups.starts, size]]
    error = np.hypot(
        groups.merge(spectrum.error**2) ** 0.5, groups.merge(systematic * spectrum.n_on)
    )
    good = groups.merge(~spectrum.good) == 0
    notes = spectrum.notes
    if lacking := np.sum(good & (error == 0)):
        notes += (f"{lacking} channels without an error are left out",)
    return replace(
        spectrum,
        n_on=groups.merge(spectrum.n_on),
        response=Response(
            edges, response.exposure, true_edges=response.true_edges, migration=migration
        ),
        good=good & (error > 0),
        error=error,
        notes=notes,
    )


def _name(value: Any) -> str:
    """Return a file's name, which is empty if it stands for no file."""
    name = str(value or "").strip()
    return "" if name.lower() == "none" else name


def _linked(path: Path, table: Extension, keyword: str, given: PathLike | None) -> Link | None:
    """Return the file that is given, or else the one that a keyword names beside the spectrum."""
    name = _name(table.value(keyword) if given is None else given)
    if not name:
        return None
    link = Link.parse(name)
    if given is not None:
        return link
    # Archives compress and move files without rewriting the headers that name them.
    folder = path.parent
    for candidate in (folder / link.path, folder / link.path.name):
        zipped = Path(f"{candidate}.gz")
        unzipped = Path(str(candidate).removesuffix(".gz"))
        for file in (candidate, zipped, unzipped):
            if file.is_file():
                return Link(file, link.number)
    raise FileNotFoundError(f"{path}: its {keyword}, {name}, is not in {folder}")


def _background_link(
    source: Link, table: Extension, tables: list[Extension], given: PathLike | None
) -> Link | None:
    """Return the background's file, which is the source's own if it holds the only one."""
    spectra = named(tables, "SPECTRUM")
    is_inside = given is None and len(spectra) > 1 and any(map(pha.is_background, spectra))
    inside = Link(source.path) if is_inside else None
    try:
        return _linked(source.path, table, "BACKFILE", given) or inside
    except FileNotFoundError:
        if inside is None:
            raise
        return inside  # the file names itself, and was renamed


def _read_background(link: Link, source: Link, source_rows: int, on: Channels) -> Channels:
    with opened(link.path) as tables:
        spectra = named(tables, "SPECTRUM")
        is_paired = pha.spectra_in(spectra[-1]) == source_rows  # two type II files go row by row
        if link.number is None and is_paired:
            link = Link(link.path, source.number)
        is_same_row = (link.number or 1) == (source.number or 1)
        if link.path.samefile(source.path) and len(spectra) == 1 and is_same_row:
            raise ValueError("it is named as its own background; pass background=")
        off = pha.read_background(pha.spectrum_table(tables, link, background=True))
        # One file may count from 0 and the other from 1.
        if not any(np.array_equal(off.number + shift, on.number) for shift in (-1, 0, 1)):
            raise ValueError(f"its channels are not those of {source.path.name}")
        stated = [part.backscal for part in (on, off) if part.backscal is not None]
        if len(stated) == 1 and np.any(stated[0] != 1):
            raise ValueError(
                f"only one of it and {source.path.name} has a BACKSCAL, so alpha is not known"
            )
    return off


def _background_fields(on: Channels, off: Channels | None) -> dict[str, Any]:
    """Return what a background adds to the arrays of a `Spectrum`."""
    if off is None:
        return {}
    good = on.good & off.good
    alpha = np.divide(on.acceptance, off.acceptance, out=np.ones(len(good)), where=good)
    if off.error is None:
        return {"good": good, "n_off": off.counts, "alpha": alpha}
    estimate = {"good": good, "background": alpha * off.counts}
    return estimate | ({"background_error": alpha * off.error} if off.error.any() else {})
