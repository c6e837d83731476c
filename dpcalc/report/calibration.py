"""The report of a calibration."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from dpcalc import rounding
from dpcalc.calibration.results import Calibration, Row, Stability
from dpcalc.calibration.scores import METRICS
from dpcalc.report import federated_calibration as federated
from dpcalc.report.model import MISSING, Block, Column, Heading, Listing, Report, Table

_SLICES_SHOWN = 20


def calibration_report(result: Calibration, *, verbose: bool = False) -> Report:
    table = _rows_table(result, verbose)
    blocks: list[Block] = [_guarantee(result), result.recommended.reason, table, _key(result, table)]
    blocks += [
        _facts(result, verbose),
        *_slices(result),
        *federated.clients_tables(result, _epsilon(result)),
        *_command(result),
    ]
    blocks = [block for block in blocks if block]
    return Report(result=result, headline=_headline(result), blocks=blocks, notes=result.notes)


def as_one_table(report: Report, result: Calibration) -> Report:
    """For CSV, which repeats on every line whatever is not in the rows."""
    picked = {key: getattr(result.recommended, key) for key in ("sigma", "mechanism", "rule")}
    shared = {key: getattr(result, key) for key in ("rows", "delta", "sampling", "adjacency", "metric")}
    return replace(report, result={**shared, "recommended": picked})


def _headline(result: Calibration) -> str:
    if (place := result.recommended.row) is None:
        return "No sigma is recommended."
    row, federation = result.rows[place], result.federation
    places = {"dp-sgd": "", "dp-ftrl": " under dp-ftrl"}
    named = any(each.sampling != "poisson" for each in result.rows)
    recipe = [
        f"sigma {_sigmas(result, row)}" + places.get(row.mechanism, f" on the {row.mechanism}"),
        f"batch {row.batch_size:,}" + (f" ({row.sampling})" if named else ""),
        federated.length(federation, place) if federation else rounding.counted(row.steps, "step"),
        f"rate {rounding.exact(row.lr)}" + (" for Adam" if result.optimizer == "adam" else ""),
    ]
    if row.clip is not None:
        recipe.append(f"clip norm {rounding.nearest(row.clip)}")
    return f"Recommended: {', '.join(recipe)}"


def _guarantee(result: Calibration) -> str:
    """What the recommended recipe gets, and for how much."""
    if result.recommended.row is None:
        return ""
    row, scorer = result.rows[result.recommended.row], METRICS[result.metric]
    cost = "no privacy guarantee"
    if row.epsilon is not None:
        cost = f"epsilon {_epsilon(result)(row.epsilon)} at delta {rounding.exact(result.delta)}"
        if result.federation and result.federation.level == "record":
            cost += " for the worst client"
        if row.person_epsilon is not None:
            cost += f"; for a person, epsilon {rounding.up(row.person_epsilon, 4)}"
    said = f"It has {cost}."
    if row.test_score is not None:
        said += f" Its test {scorer.title} is {scorer.show(row.test_score, row.test_error)}"
        clean = result.rows[result.baseline_row].test_score
        said += "." if clean is None else f", against {scorer.show(clean)} without noise."
    return said


def _sigmas(result: Calibration, row: Row) -> str:
    """The row's sigma, or the range of its clients' own."""
    clients = result.federation.rows if result.federation and result.federation.per_client else ()
    own = [client.sigma for client in clients if result.rows[client.row] is row] or [row.sigma]
    return " to ".join(map(rounding.exact, sorted({min(own), max(own)})))


def _epsilon(result: Calibration) -> Callable[[float], str]:
    return lambda epsilon: rounding.up(epsilon, 4, within=result.target_epsilon)


def _rows_table(result: Calibration, verbose: bool) -> Table:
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
        Column(title="epsilon", value="epsilon", show=_epsilon(result)),
        *_person_column(result),
        _score(result, "val"),
        _score(result, "test"),
        Column(title="rate", value="lr", show=rounding.exact),
        *varying("steps", "steps", "{:,}".format),
        *varying("rounds run", "trial_rounds", rounding.nearest),
    ]
    if any(row.snr_db is not None for row in result.rows):
        columns.append(_measured("SNR dB", "snr_db", 2))
    columns += [_measured("PoS", "pos", 3), _measured("PoA", "poa", 2)]
    if verbose:
        columns += [*varying("q", "q", lambda q: rounding.nearest(q, 4)), _score(result, "train")]
        if result.metric != "loss":
            columns.append(_measured("test loss", "test_loss", 3))
        columns += [_measured("curve SNR dB", "snr_curve_db", 1), _measured("attack AUC", "attack_auc", 3)]
    return Table(columns=columns, rows=result.rows, keys=3)


def _key(result: Calibration, table: Table) -> str:
    scorer = METRICS[result.metric]
    errors = "the split's size and the seeds" if result.seeds > 1 else "the split's size"
    said = [f"The score is {scorer.title}, ± its standard error from {errors}."]
    if result.seeds > 1:
        said.append("Any other ± is the standard deviation over the seeds.")
    if any(column.title == "SNR dB" for column in table.columns):
        said.append("SNR is the signal-to-noise ratio of the predictions.")
    ratio = "the test score over the baseline's" if scorer.higher_is_better else "the inverse of PoA"
    said += [
        f"PoS, the price of stability, is {ratio}.",
        "PoA, the price of anarchy, is the test loss over the baseline's.",
    ]
    return " ".join(said)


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


def _facts(result: Calibration, verbose: bool) -> dict[str, str]:
    first = result.rows[0]
    picks = [(choice.rule, choice.row) for choice in result.choices if verbose]
    facts = {f"Rule {rule}": result.rows[row].label for rule, row in picks if row is not None}
    if result.stability and verbose:
        facts["Stability"] = " ".join(map(_stability, result.stability))
    same = all((row.q, row.steps) == (first.q, first.steps) for row in result.rows)
    job = f"q {rounding.nearest(first.q, 4)}, {rounding.counted(first.steps, 'step')}, " if same else ""
    sampling = "no amplification by" if result.sampling == "none" else result.sampling
    drawn = f"{sampling} sampling, {result.adjacency}"
    if len(adjacencies := {row.sampling: row.adjacency for row in result.rows if row.adjacency}) > 1:
        drawn = ", ".join(f"{name} ({adjacency})" for name, adjacency in adjacencies.items())
    facts["Job"] = f"{job}delta {rounding.exact(result.delta)}, {drawn}"
    facts |= federated.facts(result)
    classes = f" in {len(result.classes):,} classes" if result.task == "classification" else ""
    facts["Data"] = (
        f"{result.train_size:,} training, {result.val_size:,} validation and {result.test_size:,} test "
        f"examples{classes}; epsilon protects {result.unit}"
    )
    seeds = "1 seed" if result.seeds == 1 else f"means over {result.seeds} seeds"
    facts["Trials"] = f"{result.model} with {result.parameters:,} weights, on {result.device}; {seeds}"
    if result.class_weight:
        facts["Trials"] += "; classes weighed alike"
    for key, title in (("batch_size", "batch"), ("clip", "clip norm")):
        if len(values := {getattr(row, key) for row in result.rows} - {None}) == 1:
            facts["Trials"] += f"; {title} {rounding.nearest(values.pop())}"
    return facts


def _slices(result: Calibration) -> Iterator[Block]:
    """Those of the recommended level or else of the noisiest, with the most hurt first."""
    if not result.slices:
        return
    place, scorer = result.recommended.row or len(result.rows) - 1, METRICS[result.metric]
    clean = {each.value: each.test_score for each in result.slices if each.row == result.baseline_row}
    own = [each for each in result.slices if each.row == place]
    own.sort(key=lambda each: math.inf if each.drop is None else -each.drop)
    which = (
        f"The {_SLICES_SHOWN} most hurt of {len(own):,} values" if len(own) > _SLICES_SHOWN else "The values"
    )
    yield Heading(text=f"{which} of {result.slice_column} at {result.rows[place].label}")
    columns = [
        Column(title="value", value="value", numeric=False),
        Column(title="test examples", value="test_size", show="{:,}".format),
        Column(title="baseline", value=lambda each: clean[each.value], show=scorer.number),
        _score(result, "test"),
        Column(title="drop", value="drop", show=scorer.number),
    ]
    yield Table(columns=columns, rows=own[:_SLICES_SHOWN])


def _stability(found: Stability) -> str:
    return (
        f"{found.series} is {'stable' if found.stable else 'not stable'}: PoS from {found.pos_min:.3f} to "
        f"{found.pos_max:.3f}, PoA from {_number(found.poa_min, 2)} to {_number(found.poa_max, 2)}."
    )


def _command(result: Calibration) -> Iterator[Block]:
    if result.plan:
        # Its comments are too wide for a terminal.
        plan = [line.partition("#")[0].rstrip() for line in result.plan.splitlines() if line[:1] != "#"]
        yield Listing(title=result.plan_file or "privacy.toml", lines="\n".join(plan).strip().splitlines())
    if result.command:
        yield Listing(title="To account the real job", lines=[result.command], shell=True)
    if result.row_command:
        yield Listing(title="To account it for one row", lines=[result.row_command], shell=True)
    if result.person_command:
        yield Listing(title="To account it for one person", lines=[result.person_command], shell=True)
