"""Adapters that put dpcalc inside other libraries' training loops."""
