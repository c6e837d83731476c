"""Validated descriptions of what is accounted. Standard library only."""
