"""The assumptions behind an answer, in the same words for every command."""

from typing import TYPE_CHECKING

from dpcalc import rounding
from dpcalc.runs.samplers import Adjacency

if TYPE_CHECKING:
    from dpcalc.results.compare import Comparison
    from dpcalc.results.gdp import GdpResult
    from dpcalc.results.run import Guarantee


def run(result: "Guarantee | GdpResult") -> dict[str, str]:
    """The numbers that decide the guarantee, if the result is of one training."""
    if result.q is None or result.sigma is None or result.steps is None or result.epochs is None:
        return {}
    steps = rounding.counted(result.steps, "step")
    epochs = rounding.counted(float(rounding.down(result.epochs, 7)), "epoch")
    return {"Run": f"q = {rounding.up(result.q)}, sigma = {rounding.exact(result.sigma)}, {steps} ({epochs})"}


def setting(result: "Guarantee | GdpResult | Comparison") -> dict[str, str]:
    """How batches are drawn and who is protected, as far as the result says."""
    facts = {}
    if result.sampling is not None:
        facts["Sampling"] = sampling(
            result.sampling,
            batch_size=result.batch_size,
            dataset_size=result.dataset_size,
            max_batch_size=result.max_batch_size,
        )
    if result.adjacency is not None:
        facts["Protects"] = protects(result.adjacency, result.group_size or 1)
    return facts


def if_shuffled(name: str, value: float) -> dict[str, str]:
    """What is left of a Poisson run's epsilon, delta or mu if its loader shuffles."""
    return {"If shuffled": f"{name} = {rounding.up(value)} is all that a loader that shuffles can claim"}


def sampling(
    name: str,
    *,
    batch_size: int | None = None,
    dataset_size: int | None = None,
    max_batch_size: int | None = None,
) -> str:
    """How batches are drawn.

    >>> sampling("truncated", batch_size=256, dataset_size=60000, max_batch_size=320)
    'truncated, batches of 256 from 60,000 records, cut at 320'
    """
    parts: list[str] = [name]
    if dataset_size is not None:
        batches = "" if batch_size is None else f"batches of {batch_size:,} "
        parts.append(f"{batches}from {rounding.counted(dataset_size, 'record')}")
    if max_batch_size is not None:
        parts.append(f"cut at {max_batch_size:,}")
    return ", ".join(parts)


def protects(adjacency: Adjacency, group_size: int = 1) -> str:
    return f"{unit(group_size)}, under {adjacency} adjacency"


def unit(group_size: int) -> str:
    """The unit of privacy, outside a federation."""
    return "one record" if group_size == 1 else f"a group of up to {group_size:,} records"


def method(name: str, kind: str) -> str:
    """The accountant, and whether its figure is a bound."""
    return f"{name}, {'a proven upper bound' if kind == 'bound' else 'an estimate and no bound'}"


def relation(kind: str) -> str:
    """What stands between a measure's name and its figure."""
    return "=" if kind == "bound" else "is estimated at"
