"""The figures that `plot` asks for."""
