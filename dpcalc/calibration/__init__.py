"""Sweeps, metrics and the choice of sigma, from plain trial records. No torch."""
