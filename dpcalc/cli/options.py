"""The options that several commands share."""

from collections.abc import Collection
from dataclasses import replace

from dpcalc.accounting.methods import METHOD_NAMES
from dpcalc.cli.command import Option
from dpcalc.runs.options import ALIASES
from dpcalc.runs.sampling import ADJACENCIES, SAMPLINGS


def panel(title: str, *options: Option) -> tuple[Option, ...]:
    """The options, under one heading of `--help`."""
    return tuple(replace(option, panel=title) for option in options)


_RUN = (
    *panel(
        "The run",
        Option(
            name="q", help="Sampling rate: the batch size over the data set's size, as 0.01 or 256/60000."
        ),
        Option(name="dataset_size", metavar="COUNT", help="Records in the training set."),
        Option(
            name="batch_size",
            metavar="COUNT",
            help="The logical batch: after gradient accumulation, and over all devices.",
        ),
        Option(name="sigma", help="The noise's standard deviation divided by the clip norm."),
        Option(name="epochs", help="Length of the run, in passes over the data."),
        Option(name="steps", metavar="COUNT", help="Length of the run, in noisy updates."),
        Option(
            name="sampling",
            metavar="NAME",
            choices=SAMPLINGS,
            help="How the loader draws batches: poisson (the default), shuffle, fixed or truncated.",
        ),
        Option(name="max_batch_size", metavar="COUNT", help="Where truncated sampling cuts a batch."),
    ),
    *panel(
        "The guarantee",
        Option(name="delta", help="Default: 1e-5, or the largest power of ten below 1/N if that is smaller."),
        Option(
            name="adjacency",
            metavar="NAME",
            choices=ADJACENCIES,
            help="add-remove, zero-out or replace. Default: the usual one for the sampling.",
        ),
        Option(name="group_size", metavar="COUNT", help="Records per protected person. Default: 1."),
    ),
    *panel(
        "The accountant",
        Option(
            name="method",
            metavar="NAME",
            choices=METHOD_NAMES,
            help=f"One of {', '.join(METHOD_NAMES)}. Default: pld, the tightest.",
        ),
        Option(
            name="tolerance", help="Largest relative width of the interval around epsilon. Default: 5e-4."
        ),
    ),
)

TARGETS = panel(
    "The target (give one)",
    Option(name="epsilon", help="The most epsilon to spend, at --delta."),
    Option(name="mu", help="The largest mu, in Gaussian differential privacy."),
    Option(name="advantage", help="The most that an attacker's true-positive rate may exceed its false one."),
)

MAX_EPSILON = Option(name="max_epsilon", help="Exit with 1 unless epsilon is proven to be at most this.")


def run_options(*, without: Collection[str] = (), lists: Collection[str] = ()) -> list[Option]:
    """The options of a run. Those named in `lists` say in their help that they take several values."""
    options = []
    for option in _RUN:
        if option.name in lists:
            option = replace(option, metavar="LIST", help=f"{option.help} Commas separate several.")
        if option.name not in without:
            aliases = [alias for alias, name in ALIASES.items() if name == option.name]
            options.append(replace(option, aliases=aliases))
    return options
