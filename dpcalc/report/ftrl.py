"""The report of `dpcalc ftrl`."""

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import Column, Report, Table
from dpcalc.results.ftrl import FtrlResult

_COLUMNS = (
    Column(title="Strategy", value="strategy", numeric=False),
    Column(title="Sampling", value="sampling", numeric=False),
    Column(title="Bands", value="bands", show="{:,}".format),
    Column(title="Memory", value="memory", show="{:,}".format),
    Column(title="Sigma", value="sigma", show=rounding.exact),
    Column(title="RMSE", value="rmse", show=lambda rmse: rounding.nearest(rmse, 4)),
)


def ftrl_report(result: FtrlResult) -> Report:
    """The answer of `dpcalc ftrl`."""
    best, poisson = result.best, result.rows[0]
    ratio = rounding.nearest(best.rmse / poisson.rmse, 3)
    batches = f"batches of {result.batch_size:,} from {rounding.counted(result.dataset_size, 'record')}"
    at_delta = f" at delta = {rounding.exact(result.delta)}" if result.target == "epsilon" else ""
    facts = {
        "Budget": f"{result.target} = {rounding.exact(result.target_value)}{at_delta}",
        "Run": f"{rounding.counted(result.steps, 'step')}, {batches}",
        "Protects": assumptions.protects(result.adjacency),
        "RMSE": "the noise in the running sum of the steps, in clip norms; a proxy for accuracy",
        "Memory": "vectors of the gradient's size that the noise keeps between steps",
    }
    if any(row.sampling == "fixed-order" and row.strategy != "dp-sgd" for row in result.rows):
        facts["Fixed order"] = "every epoch must read the records in the same order, so shuffle only once"
    return Report(
        result=result,
        headline=f"{best.strategy} noise, {best.sampling}, has {ratio} times the error "
        "of DP-SGD with Poisson sampling",
        blocks=[Table(columns=_COLUMNS, rows=result.rows, keys=2), facts],
        notes=result.notes,
    )
