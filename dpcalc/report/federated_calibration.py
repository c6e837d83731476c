"""What the report of a calibration says about its federation."""

from collections.abc import Callable, Iterator

from dpcalc import rounding
from dpcalc.calibration.results import Calibration, ClientPart, FederationFacts
from dpcalc.calibration.scores import METRICS
from dpcalc.report.model import Block, Column, Heading, Table

_CLIENTS_SHOWN = 20


def length(federation: FederationFacts, row: int) -> str:
    """That of a row's planned job."""
    rounds = rounding.counted(max(client.rounds for client in federation.rows if client.row == row), "round")
    in_turn = federation.level == "record" and federation.clients_per_round < federation.clients
    return f"up to {rounds} a client" if in_turn else rounds


def facts(result: Calibration) -> dict[str, str]:
    federation = result.federation
    if federation is None:
        return {}
    everyone = federation.clients_per_round == federation.clients
    drawn = "all in each round" if everyone else f"{federation.clients_per_round:,} in each round, in turn"
    stop = ""
    if federation.stop_at_accuracy:
        stop = f"; stops at a validation accuracy of {rounding.nearest(100 * federation.stop_at_accuracy)}%"
    said = {
        "Federation": f"{rounding.counted(federation.clients, 'client')} ({federation.partition}), {drawn}; "
        f"{rounding.counted(federation.rounds, 'round')} of "
        f"{rounding.counted(federation.local_epochs, 'local epoch')}{stop}",
        "Noise": "the server clips whole updates and adds the noise of dp-sgd, with equal weights"
        if federation.level == "client"
        else "added by each client; q, steps and epsilon are the worst client's",
    }
    scorer = METRICS[result.metric]
    for row in federation.centralized:
        said[row.label.capitalize()] = (
            "diverged"
            if row.diverged or row.val_score is None or row.test_score is None
            else f"{scorer.title} {scorer.show(row.val_score)} in validation and "
            f"{scorer.show(row.test_score)} in test"
        )
    return said


def clients_tables(result: Calibration, epsilon: Callable[[float], str]) -> Iterator[Block]:
    """The clients of the recommended row or, where each chose its own sigma, of every row."""
    federation = result.federation
    if federation is None or federation.level == "client":  # There, all clients spend the same.
        return
    picks = [choice.row for choice in (result.recommended, *result.choices) if choice.row is not None]
    noisy_rows = list(dict.fromkeys(client.row for client in federation.rows))
    columns = [
        Column(title="client", value="client", numeric=False),
        Column(title="examples", value="dataset_size", show="{:,}".format),
        Column(title="rounds", value="rounds", show="{:,}".format),
        Column(title="q", value="q", show=lambda q: rounding.nearest(q, 4)),
        Column(title="steps", value="steps", show="{:,}".format),
        Column(title="sigma", value="sigma", show=rounding.exact),
        Column(title="epsilon", value="epsilon", show=epsilon),
    ]
    if federation.per_client:
        columns += [
            Column(title="own SNR dB", value="snr_db", show="{:z.2f}".format),
            Column(title="own val score", value="val_score", show=METRICS[result.metric].show),
        ]
    for row in noisy_rows if federation.per_client else (picks or noisy_rows)[:1]:
        clients = [client for client in federation.rows if client.row == row]
        which = "The clients"
        if len(clients) > _CLIENTS_SHOWN:
            which = f"The {_CLIENTS_SHOWN} worst of {len(clients):,} clients"
            clients = sorted(clients, key=_exposure, reverse=True)[:_CLIENTS_SHOWN]
        yield Heading(text=f"{which} at {result.rows[row].label}")
        yield Table(columns=columns, rows=clients)


def _exposure(client: ClientPart) -> float:
    return client.epsilon or client.q
