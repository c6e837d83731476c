"""One module a suite, found by its file name.

A suite has `run(rng: random.Random) -> Iterator[Row]` and draws every input from `rng`. Its docstring
states its method, and is copied above its table. It runs in a process of its own, on one thread.
"""
