"""The plan's own keys. Those of its stages are the options of `dpcalc.options`."""

from dataclasses import replace
from typing import Annotated, TypedDict

from dpcalc.options.federation import LEVEL, FederationKeys
from dpcalc.options.kinds import (
    PATH,
    SWITCH,
    TEXT,
    Choice,
    Count,
    Exact,
    File,
    Flag,
    Kind,
    Number,
    Real,
    Word,
)
from dpcalc.options.option import Group, Option
from dpcalc.options.run import Method, Target, Tolerance, Tuned, Unit
from dpcalc.options.stages import MECHANISMS, DpSgdKeys, Mechanism, StageKeys
from dpcalc.runs import limits
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.federation import Federation

VERSION = 1
TOP_KEYS = ("version", "budget", "stage", "require", "statement")
CONDITIONS = ("equals", "at_most", "at_least", "absent")
SECTION = Kind(lambda name, value: value, "TABLE")
"""A part of a config, which its own reader takes apart."""


class BudgetKeys(Target, Unit, Method, Tolerance, Tuned, total=False):
    delta: Annotated[
        Number,
        Option(Real(limits.GATE_DELTA), "A small probability, well below 1/N for N records.", required=True),
    ]
    level: Annotated[Word, Option(LEVEL, "Whether a record or a whole client is protected.")]


class StatementKeys(TypedDict, total=False):
    title: Annotated[Word, Option(TEXT, "The model or the release that the statement is about.")]
    data: Annotated[Word, Option(TEXT, "The private data that the stages read.")]
    record: Annotated[Word, Option(TEXT, "What one record is, such as one image or one hospital visit.")]
    unit: Annotated[
        Word, Option(TEXT, "Your word for whoever is protected, such as person, user or patient.")
    ]
    output: Annotated[Word, Option(TEXT, "What is released.")]
    tuning: Annotated[
        Word,
        Option(
            Choice(("counted", "not-counted", "public-data", "none")), "How the hyperparameters were chosen."
        ),
    ]
    secure_aggregation: Annotated[
        Flag, Option(SWITCH, "The server sees only the sum of the clients' updates.")
    ]
    code: Annotated[Word, Option(TEXT, "Where a reviewer finds the training code.")]
    audit: Annotated[File, Option(PATH, "The JSON that 'dpcalc audit --json' printed for this plan's job.")]


class _JobKeys(DpSgdKeys, total=False):
    """DP-SGD, with the other ways in which a job's config can state it."""

    target_epsilon: Annotated[
        Number,
        Option(
            Real(replace(limits.EPSILON, above=True)),
            "In place of sigma: the epsilon for which the job's library chooses the noise.",
        ),
    ]
    target_delta: Annotated[
        Number, Option(Real(limits.DELTA), "The delta that the library is given with it.")
    ]
    target_batch_size: Annotated[
        Number, Option(Count(limits.RECORDS), "The batch for which the library chooses the noise.")
    ]
    huggingface: Annotated[
        object, Option(SECTION, "Hugging Face's TrainingArguments, in place of the batch and the length.")
    ]
    devices: Annotated[
        Number, Option(Count(limits.RECORDS), "With `huggingface`: the devices that train, on all machines.")
    ]


class _FederatedKeys(StageKeys, FederationKeys):
    pass


class _OpacusKeys(StageKeys, total=False):
    opacus: Annotated[
        File, Option(PATH, "An Opacus checkpoint, or its accountant's state as JSON.", required=True)
    ]
    sampling: Annotated[
        Word,
        Option(
            Choice(("poisson", "shuffle", "truncated", "balls-in-bins", "cyclic")),
            "How the loader drew batches, which Opacus alone does not record.",
            required=True,
        ),
    ]
    epochs: Annotated[
        Number, Option(Exact(limits.EPOCHS), "Under shuffle, how many epochs the loader started.")
    ]


class _FlowerKeys(StageKeys, total=False):
    flower: Annotated[File, Option(PATH, "The state of Flower's RdpAccountant, as JSON.", required=True)]


class _AccountantKeys(StageKeys, total=False):
    accountant: Annotated[File, Option(PATH, "The state of a dpcalc.Accountant, as JSON.", required=True)]


PLAN_MECHANISMS = MECHANISMS | {
    DpSgd.mechanism: Mechanism(_JobKeys, describe_dp_sgd),
    Federation.mechanism: Mechanism(_FederatedKeys, describe_federation),
}
SAVED_KEYS: dict[str, Group] = {"opacus": _OpacusKeys, "flower": _FlowerKeys, "accountant": _AccountantKeys}
"""The stages that a file of past steps describes. Each is named after the key that holds its path."""

STAGE_KEYS = {name: mechanism.keys for name, mechanism in PLAN_MECHANISMS.items()} | SAVED_KEYS
"""The keys of each kind of stage."""
