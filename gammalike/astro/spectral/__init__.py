"""Fluxes, flux points and sensitivity."""
