"""Upper bounds on a run's Renyi divergences, which the moments accountant and RDP convert.

Everything here is a log moment, ln E_P[(P/Q)^lam]: lam times the divergence of order lam + 1.
Log moments add under composition, and `lam` keeps its precision at orders close to 1.
"""
