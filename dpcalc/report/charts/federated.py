"""The figure of a federation: epsilon against rounds."""

from collections.abc import Callable

from dpcalc import rounding
from dpcalc.figures import Chart, Line
from dpcalc.figures.lines import spanning
from dpcalc.results.federated import ClientRow, FederatedResult

_MOST_LINES = 7
_POINTS = 24


def chart(result: FederatedResult, epsilon_after: Callable[[int, int], float]) -> Chart:
    """A line for each client or, of many, for a few that span their range.

    `epsilon_after` takes a client's place and a number of rounds.
    """
    pairs = [(row, client) for client, row in enumerate(result.rows)]
    # Clients that were each solved for one target differ in their noise, not in their epsilon.
    by_noise = result.target is not None and result.level == "record"
    pairs.sort(key=lambda pair: -(pair[0].sigma if by_noise else pair[0].epsilon))
    places = spanning(len(pairs), _MOST_LINES)
    # Closer together where the curves bend.
    spread = {round(result.rounds * (point / _POINTS) ** 2) for point in range(_POINTS)}
    earlier = sorted((spread if result.rounds > _POINTS else set(range(result.rounds))) - {result.rounds})
    lines = []
    for row, client in (pairs[place] for place in places):
        spent = [epsilon_after(client, rounds) for rounds in earlier]
        lines.append(
            Line(
                label=_label(row),
                x=[*earlier, result.rounds],
                y=[*(min(epsilon, row.epsilon) for epsilon in spent), row.epsilon],
                style="solid" if result.kind == "bound" else "dashed",
                marked=[len(earlier)],
            )
        )
    limits = {
        "budget": result.max_epsilon,
        "target": result.target_value if result.target == "epsilon" else None,
    }
    for label, limit in limits.items():
        if limit is not None:
            lines.append(Line(label=label, x=[0, result.rounds], y=[limit, limit], style="reference"))
    span = "the most noise to the least" if by_noise else "the worst to the best"
    shown = f"; {len(places)} shown, from {span}" if len(places) < len(pairs) else ""
    sampling = f"{result.sampling} sampling, " if result.sampling else ""
    noise = "correlated noise, " if result.bands or result.buffers else ""
    return Chart(
        title=f"{rounding.counted(result.clients, 'client')}{shown}\n"
        f"{result.level} level, {sampling}{noise}{result.adjacency} adjacency",
        x_label="rounds",
        y_label=f"epsilon at delta = {rounding.exact(result.delta)}",
        lines=lines,
        x_limits=(0, None),
        y_limits=(0, None),
    )


def _label(row: ClientRow) -> str:
    size = "" if row.dataset_size is None else f"{rounding.counted(row.dataset_size, 'record')}, "
    name = f"#{row.client}" if row.client.isdecimal() else row.client
    return f"{name}: {size}sigma {rounding.exact(row.sigma)}"
