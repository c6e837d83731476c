"""The one table of options. Flags, keywords, a plan's keys, its schema and the readers all come from it.

An option is a line of a `TypedDict`, so that editors and type checkers know it too. `option.py` reads those.
"""
