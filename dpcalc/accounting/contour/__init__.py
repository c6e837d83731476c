"""Proven bounds on Poisson-sampled Gaussian steps, straight from the Laplace transform of their loss.

After many steps that transform has only a few dozen frequencies left, so this needs no grid of losses and is
far quicker than `pld`. Where it cannot meet the tolerance it gives no answer, and `pld` is asked.

`layout` chooses the frequencies. `transform` multiplies the steps, each integrated by `quadrature`, and
`damping` bounds the frequencies that are left out. `series` reads delta from that, and `answers` puts the
questions. `curve` reads many epsilons at once. docs/proofs.md has the argument.
"""
