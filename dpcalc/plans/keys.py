"""The plan format, as data. The reader, the writer's comments and the JSON Schema all come from it."""

from dataclasses import dataclass, replace

from dpcalc.runs import limits
from dpcalc.runs.federation_options import CLIENT_SAMPLINGS, LEVELS, WEIGHTS
from dpcalc.runs.sampling import ADJACENCIES
from dpcalc.runs.stage_options import COMMON_KEYS, DEFAULT_MECHANISM, MECHANISM_KEYS, MECHANISMS, Key

VERSION = 1
TOP_KEYS = ("version", "budget", "stage", "require", "statement")
CONDITIONS = ("equals", "at_most", "at_least", "absent")
FEDERATED = "federated"
MEASURES = ("epsilon", "mu", "advantage")
TUNINGS = ("counted", "not-counted", "public-data", "none")


@dataclass(frozen=True, kw_only=True)
class ListKey(Key):
    """A key that also takes a value for each client."""


@dataclass(frozen=True, kw_only=True)
class SwitchKey(Key):
    """A key that is true or false."""


_GATE_DELTA = replace(
    limits.DELTA,
    most=0.01,
    below=False,
    advice="A run may publish all its data with that probability. Use a small one, such as 1e-5.",
)

BUDGET_KEYS = (
    Key(name="epsilon", limit=limits.EPSILON, meaning="The most epsilon that all stages may spend together."),
    Key(name="mu", limit=limits.MU, meaning="The largest mu, in Gaussian differential privacy."),
    Key(
        name="advantage",
        limit=limits.ADVANTAGE,
        meaning="The most that an attacker's true-positive rate may exceed its false-positive rate.",
    ),
    Key(name="delta", limit=_GATE_DELTA, required=True, meaning="Keep it well below 1/N, for N records."),
    Key(name="adjacency", choices=ADJACENCIES, meaning="How two neighbouring data sets differ."),
    Key(name="group_size", limit=limits.GROUP_SIZE, whole=True, meaning="Records per protected person."),
    Key(name="level", choices=LEVELS, meaning="Whether a record or a whole client is protected."),
    Key(name="method", meaning="The accountant. It must give a proven bound."),
    Key(
        name="tolerance", limit=limits.TOLERANCE, meaning="The relative width of the interval around epsilon."
    ),
)

STATEMENT_KEYS = (
    Key(name="title", meaning="The model or the release that the statement is about."),
    Key(name="data", meaning="The private data that the stages read."),
    Key(name="record", meaning="What one record is, such as one image or one hospital visit."),
    Key(name="output", meaning="What is released."),
    Key(name="tuning", choices=TUNINGS, meaning="How the hyperparameters were chosen."),
    Key(name="code", meaning="Where a reviewer finds the training code."),
)

_MECHANISM_NAMES = (*MECHANISMS, FEDERATED)
_COMMON = {
    key.name: replace(key, choices=_MECHANISM_NAMES) if key.name == "mechanism" else key
    for key in COMMON_KEYS
}
_TRAINING = {key.name: key for key in MECHANISM_KEYS[DEFAULT_MECHANISM]}
_SAMPLING = replace(_TRAINING["sampling"], required=True)

_FEDERATED_KEYS = (
    Key(
        name="level", choices=LEVELS, meaning="Whether clients run DP-SGD, or the server clips whole clients."
    ),
    ListKey(name="client_sizes", limit=limits.RECORDS, whole=True, meaning="The records of each client."),
    Key(
        name="clients", limit=limits.RECORDS, whole=True, meaning="The number of clients, if they are alike."
    ),
    Key(name="rounds", limit=limits.STEPS, whole=True, required=True, meaning="The rounds of averaging."),
    Key(name="fraction", limit=limits.Q, meaning="The share of the clients that train in a round."),
    Key(name="clients_per_round", limit=limits.RECORDS, whole=True, meaning="How many train in a round."),
    ListKey(name="sigma", limit=limits.SIGMA, required=True, meaning=_TRAINING["sigma"].meaning),
    _TRAINING["batch_size"],
    Key(name="local_epochs", limit=limits.EPOCHS, meaning="A client's passes over its data in one round."),
    Key(name="local_steps", limit=limits.STEPS, whole=True, meaning="A client's noisy updates in one round."),
    _TRAINING["sampling"],
    _TRAINING["max_batch_size"],
    Key(name="weights", choices=WEIGHTS, meaning="How the server weights the clients' updates."),
    Key(name="client_sampling", choices=CLIENT_SAMPLINGS, meaning="How the server draws clients."),
    SwitchKey(name="fixed_denominator", meaning="Whether the server divides the sum by a constant."),
)

_SAVED = {
    "opacus": "An Opacus checkpoint, or its accountant's state as JSON.",
    "flower": "The state of Flower's RdpAccountant, as JSON.",
    "accountant": "The state of a dpcalc.Accountant, as JSON.",
}
SAVED_KINDS = tuple(_SAVED)
"""The stages that a file of past steps describes. Each is named after the key that holds its path."""


def _saved(kind: str, *more: Key) -> tuple[Key, ...]:
    return (_COMMON["name"], Key(name=kind, meaning=_SAVED[kind], required=True), *more, _COMMON["repeat"])


STAGE_KEYS: dict[str, tuple[Key, ...]] = {
    **{
        mechanism: (*_COMMON.values(), *(_SAMPLING if key.name == "sampling" else key for key in keys))
        for mechanism, keys in MECHANISM_KEYS.items()
    },
    FEDERATED: (*_COMMON.values(), *_FEDERATED_KEYS),
    "opacus": _saved(
        "opacus",
        replace(_COMMON["mechanism"], choices=(DEFAULT_MECHANISM,)),
        replace(_SAMPLING, choices=("poisson", "shuffle")),
        replace(_TRAINING["epochs"], meaning="Under shuffle, how many epochs the loader started."),
    ),
    "flower": _saved("flower"),
    "accountant": _saved("accountant"),
}
"""The keys of each kind of stage."""

MECHANISM = _COMMON["mechanism"]


def by_name(keys: tuple[Key, ...]) -> dict[str, Key]:
    """The keys under their names and their aliases."""
    return {name: key for key in keys for name in (key.name, *key.aliases)}
