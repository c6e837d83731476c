"""Proven bounds on a composition of privacy loss distributions. It knows losses, not DP-SGD.

`search` asks for passes until the bounds meet. A pass follows a `blueprint`, made from a `sketch` and its
`cost`, run by `compose` on the `spectral` or the `banded` engine for each of the two `sides`, and read
by `query`. docs/proofs.md has the argument.
"""
