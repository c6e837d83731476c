"""What a calibration returns. Rates are fractions, and None is a value that could not be measured.

What only the figures or the rules need is declared with `repr=False`, which keeps it out of JSON and CSV.
"""

from dataclasses import dataclass, field

from dpcalc.base_result import Result

Grid = tuple[tuple[float, ...], ...]
"""A picture of one channel, row by row."""


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """One number for each measured column: one seed's values, or their mean or spread over seeds."""

    train_score: float | None = None
    val_score: float | None = None
    test_score: float | None = None
    val_error: float | None = None
    """Like `test_error`, the score's standard error: from the split's size and, in a row, from the seeds."""
    test_error: float | None = None
    train_accuracy: float | None = None
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None
    snr_db: float | None = None
    snr_curve_db: float | None = None
    """None on a baseline, and infinite where the curve equals the baseline's."""
    pos: float | None = None
    poa: float | None = None
    attack_auc: float | None = None


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Measures at the checkpoints of a training. Each has the length of `epochs`, or is empty."""

    epochs: tuple[float, ...] = ()
    train_score: tuple[float, ...] = ()
    val_score: tuple[float, ...] = ()
    train_accuracy: tuple[float, ...] = ()
    val_accuracy: tuple[float, ...] = ()
    train_loss: tuple[float, ...] = ()
    val_loss: tuple[float, ...] = ()
    rounds: tuple[float, ...] = ()
    """Empty outside a federation."""


@dataclass(frozen=True, kw_only=True)
class FeatureMaps:
    """The first filters' responses to `Calibration.feature_image`, for the first seed."""

    clean: tuple[Grid, ...]
    """From the baseline, which starts from the same weights, so that the filters correspond."""
    noisy: tuple[Grid, ...]
    """From this row's model, with the noise on where the mechanism puts it in the forward pass."""


@dataclass(frozen=True, kw_only=True)
class Row(Metrics):
    """One level of a sweep. The metrics are means over seeds."""

    mechanism: str
    """One of the mechanisms, or "none" on a baseline."""
    sampling: str = "poisson"
    adjacency: str | None = None
    """The one that `epsilon` is for, which is the usual one of the sampling."""
    sigma: float
    """Like `q`, `steps` and `epsilon`, that of the worst client in a federation."""
    series: str
    """Shared by the rows that differ in sigma alone, as in "dp-sgd" or "dp-sgd, lr 0.1"."""
    label: str
    """A short name that no other row has."""
    lr: float
    batch_size: int
    clip: float | None = None
    """The L2 bound on one example's whole gradient or, at client level, on one update."""
    q: float
    steps: int
    epsilon: float | None = None
    """Like `q` and `steps`, that of the planned job. None where there is no guarantee."""
    person_epsilon: float | None = None
    """The same for `Calibration.person_examples`."""
    trial_steps: int
    trial_rounds: float | None = None
    """The rounds that a federation trained for before it stopped, as a mean over seeds."""
    diverged: bool = False
    spread: Metrics = Metrics()
    """Sample standard deviations over seeds; all None with one seed."""
    nearby_score: float | None = field(default=None, repr=False)
    """The validation score that half of the searched rates near `lr` reach. Each had other noise."""
    curves: Curves = field(default=Curves(), repr=False)
    """Means over seeds."""
    confusion: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    """Test examples by true class (rows) and predicted class, summed over seeds. May be empty."""
    feature_maps: FeatureMaps | None = field(default=None, repr=False)
    """None on a baseline, on a diverged row, and unless the model's first layer is a 2-D convolution."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What one rule picks. Where nothing qualifies, only `rule` and `reason` are set."""

    rule: str
    reason: str
    sigma: float | None = None
    mechanism: str | None = None
    epsilon: float | None = None
    row: int | None = None
    """The position in `Calibration.rows`."""
    batch_size: int | None = None
    """With the next four and `sigma`, the row's whole recipe."""
    sampling: str | None = None
    steps: int | None = None
    lr: float | None = None
    clip: float | None = None


@dataclass(frozen=True, kw_only=True)
class Stability:
    """How far PoS and PoA move over the levels of one series."""

    series: str
    pos_min: float
    pos_max: float
    poa_min: float
    poa_max: float
    stable: bool
    """Whether both stay flat: no level diverged, and each ranges over at most a tenth of its largest."""


@dataclass(frozen=True, kw_only=True)
class SliceRow:
    """One row's result on the test examples with one value of the column that `slices` names."""

    row: int
    """The position in `Calibration.rows`."""
    value: str
    test_size: int
    test_score: float | None
    test_error: float | None
    drop: float | None
    """How much worse that score is than the baseline's on the same examples."""


@dataclass(frozen=True, kw_only=True)
class ClientPart:
    """One client's part in the planned job of one row."""

    row: int
    """The position in `Calibration.rows`."""
    client: str
    dataset_size: int
    rounds: int
    """Those that count for it."""
    q: float
    steps: int
    sigma: float
    epsilon: float | None = None
    snr_db: float | None = None
    """Like the next two, from the client's own sweep, where each chose its own sigma."""
    val_score: float | None = None
    val_accuracy: float | None = None
    epsilon_by_round: tuple[tuple[int, float], ...] = field(default=(), repr=False)
    """Points for the report's figure. Only a saved study has them, and only for the clients that it draws."""


@dataclass(frozen=True, kw_only=True)
class FederationFacts:
    """What a federated sweep adds to the result."""

    level: str
    partition: str
    clients: int
    clients_per_round: int
    rounds: int
    local_epochs: float
    stop_at_accuracy: float | None = None
    per_client: bool = False
    rows: tuple[ClientPart, ...]
    """For each row with noise, each client."""
    centralized: tuple[Row, ...]
    """Each baseline once more, on all the data in one place."""


@dataclass(frozen=True, kw_only=True)
class Calibration(Result):
    """The result of a sweep. The first row is a baseline."""

    recommended: Choice
    task: str = "classification"
    metric: str = "accuracy"
    """What the scores measure."""
    label: str | None = None
    """The column that is predicted, where the data is a table."""
    delta: float
    rows: tuple[Row, ...]
    baseline_row: int = 0
    """The position in `rows` of the best baseline, against which every row is measured."""
    choices: tuple[Choice, ...]
    """What each rule would pick."""
    stability: tuple[Stability, ...]
    correlation: tuple[tuple[float | None, ...], ...]
    """Pearson's correlation of the validation score curves, with a line and a column for each row."""
    target_epsilon: float | None = None
    command: str | None = None
    """The command that accounts the planned job at the recommended sigma, where that has a guarantee."""
    row_command: str | None = None
    """The same for one row of the table, where windows overlap."""
    person_command: str | None = None
    """The same for `person_examples`."""
    plan: str | None = None
    """The text of the plan that `command` reads, where the job has a private PCA or correlated noise."""
    plan_file: str | None = None
    """Where `write_plan` wrote the recommended job."""
    trials_epsilon: float | None = None
    """What the private trials would cost, composed."""
    federation: FederationFacts | None = None
    slice_column: str | None = None
    slices: tuple[SliceRow, ...] = ()
    """For each row, each value of that column."""
    class_weight: str | None = None
    optimizer: str = "sgd"
    """The one that the rows' rates are for."""
    sampling: str = "poisson"
    """Like `adjacency`, that of the recommended row, or else of the last."""
    adjacency: str = "add-remove"
    model: str
    parameters: int
    """The number of weights that train."""
    device: str
    seeds: int
    classes: tuple[str, ...]
    train_size: int
    val_size: int
    test_size: int
    unit: str
    """What epsilon protects."""
    group_size: int = 1
    """The most examples in that unit."""
    person_examples: int | None = None
    """The most examples that share an ID or a group, where that is more than epsilon protects."""
    feature_image: Grid | None = field(default=None, repr=False)
    """The input of the feature maps, in grey."""
    notes: tuple[str, ...] = ()
