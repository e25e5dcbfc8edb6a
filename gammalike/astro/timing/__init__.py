"""Variability and periodicity."""
