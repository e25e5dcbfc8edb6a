"""All studies, by the name of their family."""

from tests.calibration import counting, fits, fluxes, goodness, position, searches, slices, timing

FAMILIES = {
    module.__name__.rpartition(".")[2]: module
    for module in (counting, fits, fluxes, slices, goodness, searches, timing, position)
}


def work(family, index, first, size):
    """Run one chunk. A worker finds the study by its place, as a closure cannot be sent to it."""
    return FAMILIES[family].STUDIES[index].work(first, size)
