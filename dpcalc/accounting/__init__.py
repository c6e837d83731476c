"""From a description of a run to bounds on what it spends."""
