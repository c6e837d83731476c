"""The report of a calibration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from dpcalc import rounding
from dpcalc.calibration.results import Calibration, Choice, Row, Stability
from dpcalc.calibration.scores import METRICS
from dpcalc.report import federated_calibration as federated
from dpcalc.report.model import MISSING, Block, Column, Listing, Report, Table


def calibration_report(result: Calibration) -> Report:
    blocks: list[Block] = [result.recommended.reason, _rows_table(result), _facts(result)]
    blocks += [*federated.clients_tables(result, _epsilon(result)), *_command(result)]
    return Report(result=result, headline=_headline(result), blocks=blocks, notes=result.notes)


def as_one_table(report: Report, result: Calibration) -> Report:
    """For CSV, which repeats on every line whatever is not in the rows."""
    picked = {key: getattr(result.recommended, key) for key in ("sigma", "mechanism", "rule")}
    shared = {key: getattr(result, key) for key in ("rows", "delta", "sampling", "adjacency")}
    return replace(report, result={**shared, "recommended": picked})


def _headline(result: Calibration) -> str:
    choice = result.recommended
    if choice.row is None:
        return f"No sigma is recommended: no level qualifies under the {choice.rule} rule."
    row = result.rows[choice.row]
    guarantee = "no privacy guarantee"
    if row.epsilon is not None:
        guarantee = f"epsilon {_epsilon(result)(row.epsilon)} at delta {rounding.exact(result.delta)}"
        if result.federation and result.federation.level == "record":
            guarantee += " for the worst client"
        if row.person_epsilon is not None:
            guarantee += f"; for a person, epsilon {rounding.up(row.person_epsilon, 4)}"
    return f"Recommended: sigma {_sigmas(result, row)} ({row.series}), with {guarantee}"


def _sigmas(result: Calibration, row: Row) -> str:
    """The row's sigma, or the range of its clients' own."""
    clients = result.federation.rows if result.federation and result.federation.per_client else ()
    own = [client.sigma for client in clients if result.rows[client.row] is row] or [row.sigma]
    return " to ".join(map(rounding.exact, sorted({min(own), max(own)})))


def _epsilon(result: Calibration) -> Callable[[float], str]:
    return lambda epsilon: rounding.up(epsilon, 4, within=result.target_epsilon)


def _rows_table(result: Calibration) -> Table:
    chosen = None if result.recommended.row is None else result.rows[result.recommended.row]

    def remark(row: Row) -> str:
        if row is chosen:
            return "*"
        return "diverged" if row.diverged else ""

    def varying(title: str, key: str, show: Callable[[float], str]) -> list[Column]:
        varies = len({getattr(row, key) for row in result.rows} - {None}) > 1
        return [Column(title=title, value=key, show=show)] if varies else []

    columns = [
        Column(title="mechanism", value="series", numeric=False),
        Column(title="sigma", value=partial(_sigmas, result)),
        Column(title="", value=remark, numeric=False),
        *varying("q", "q", lambda q: rounding.nearest(q, 4)),
        *varying("steps", "steps", "{:,}".format),
        *varying("rounds run", "trial_rounds", rounding.nearest),
        Column(title="epsilon", value="epsilon", show=_epsilon(result)),
        *_person_column(result),
        _score(result, "val"),
        _score(result, "test"),
        _measured("SNR dB", "snr_db", 2),
        _measured("PoS", "pos", 3),
        _measured("PoA", "poa", 2),
        _score(result, "train"),
        _measured("test loss", "test_loss", 3),
        _measured("curve SNR dB", "snr_curve_db", 1),
        _measured("attack AUC", "attack_auc", 3),
    ]
    return Table(columns=columns, rows=result.rows, keys=3)


def _person_column(result: Calibration) -> Iterator[Column]:
    if result.person_examples:
        yield Column(title="for a person", value="person_epsilon", show=lambda spent: rounding.up(spent, 4))


def _number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if abs(value) < 1e5 else f"{value:.1e}"


def _score(result: Calibration, split: str) -> Column:
    scorer = METRICS[result.metric]

    def cell(row: Row) -> str:
        score, error = getattr(row, f"{split}_score"), getattr(row, f"{split}_error", None)
        if score is None:
            return MISSING
        return " ±".join(scorer.number(value) for value in (score, error) if value is not None)

    return Column(title=score_title(result, split), value=cell)


def score_title(result: Calibration, split: str) -> str:
    scorer = METRICS[result.metric]
    return f"{split} {'%' if scorer.percent else scorer.title}"


def _measured(title: str, key: str, decimals: int) -> Column:
    def cell(row: Row) -> str:
        mean, spread = getattr(row, key), getattr(row.spread, key)
        if mean is None:
            return MISSING
        return " ±".join(_number(value, decimals) for value in (mean, spread) if value is not None)

    return Column(title=title, value=cell)


def _facts(result: Calibration) -> dict[str, str]:
    first = result.rows[0]
    facts = {f"Rule {choice.rule}": _pick(result, choice) for choice in result.choices}
    if result.stability:
        facts["Stability"] = " ".join(map(_stability, result.stability))
    same = all((row.q, row.steps) == (first.q, first.steps) for row in result.rows)
    job = f"q {rounding.nearest(first.q, 4)}, {rounding.counted(first.steps, 'step')}, " if same else ""
    sampling = "no amplification by" if result.sampling == "none" else result.sampling
    facts["Job"] = f"{job}delta {rounding.exact(result.delta)}, {sampling} sampling, {result.adjacency}"
    facts |= federated.facts(result)
    classes = f" in {len(result.classes):,} classes" if result.task == "classification" else ""
    facts["Data"] = (
        f"{result.train_size:,} training, {result.val_size:,} validation and {result.test_size:,} test "
        f"examples{classes}; epsilon protects {result.unit}"
    )
    seeds = "1 seed" if result.seeds == 1 else f"mean ± standard deviation over {result.seeds} seeds"
    facts["Trials"] = f"{result.model} with {result.parameters:,} weights, on {result.device}; {seeds}"
    for key, title in (("lr", "learning rate"), ("batch_size", "batch"), ("clip", "clip norm")):
        if len(values := {getattr(row, key) for row in result.rows} - {None}) == 1:
            facts["Trials"] += f"; {title} {rounding.nearest(values.pop())}"
    return facts


def _pick(result: Calibration, choice: Choice) -> str:
    return f"nothing. {choice.reason}" if choice.row is None else result.rows[choice.row].label


def _stability(found: Stability) -> str:
    return (
        f"{found.series} is {'stable' if found.stable else 'not stable'}: PoS from {found.pos_min:.3f} to "
        f"{found.pos_max:.3f}, PoA from {_number(found.poa_min, 2)} to {_number(found.poa_max, 2)}."
    )


def _command(result: Calibration) -> Iterator[Block]:
    if result.plan:
        # Its comments are too wide for a terminal.
        plan = [line.partition("#")[0].rstrip() for line in result.plan.splitlines() if line[:1] != "#"]
        yield Listing(title="privacy.toml", lines="\n".join(plan).strip().splitlines())
    if result.command:
        yield Listing(title="To account the real job", lines=[result.command], shell=True)
    if result.row_command:
        yield Listing(title="To account it for one row", lines=[result.row_command], shell=True)
    if result.person_command:
        yield Listing(title="To account it for one person", lines=[result.person_command], shell=True)
