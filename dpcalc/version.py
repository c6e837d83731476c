"""The release, where modules can read it without importing the whole package."""

__version__ = "0.2.0"
