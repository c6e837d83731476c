"""`dpcalc.flower.Accountant`, for the `accountant=` of Flower's fixed-clipping wrappers."""

from dpcalc.integrations.flower import Accountant

__all__ = ["Accountant"]
