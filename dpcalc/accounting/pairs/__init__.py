"""One-step distributions: for each mechanism, a pair of outputs that dominates all its neighbours."""
