"""One module a command, found by its file name: `batch_size.py` is `dpcalc batch-size`.

A module defines `run`, decorated with `dpcalc.cli.command.command`. `dpcalc --help` imports them all,
so a module imports anything slow or optional inside `run`.
"""
