"""Choosing the matrix C of correlated noise. Nothing here is a bound: the stage is accounted anew."""
