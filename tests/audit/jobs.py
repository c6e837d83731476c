"""Jobs that the tests name on the command line."""

import os

import torch
from torch import distributed

from tests.audit import loops

honest = loops.by_hand(before=lambda x, **_: print(x))
half_the_noise = loops.by_hand(scale=lambda **_: 0.5)
shuffling = loops.by_hand(loader=loops.shuffled, divisor=lambda size: size)
signs = loops.by_hand(update=loops.without_optimizer(rule=torch.sign))


def _quote_a_record(x, **_):
    raise ValueError(f"bad record {x[0]}")


failing = loops.by_hand(before=_quote_a_record)


def on_ranks(*, own_seeds, noise_after_the_sum=False):
    def build():
        rank, count = distributed.get_rank(), distributed.get_world_size()
        model = loops.linear()
        generator = torch.Generator().manual_seed(rank if own_seeds else 0)
        apply = loops.with_optimizer()(list(model.parameters()))

        def step(batch):
            totals = loops.clip_each(loops.by_formula(model, *batch))
            for total in totals:
                noise = loops.SIGMA * loops.CLIP * torch.randn(total.shape, generator=generator)
                total += 0 if noise_after_the_sum else noise / count**0.5
                distributed.all_reduce(total)
                total += noise if noise_after_the_sum else 0
            apply(totals)

        shard = (each[rank::count] for each in loops.table())
        return model, loops.Poisson(*shard, batch=loops.BATCH // count), step

    return build


if __name__ == "__main__":
    import json
    import sys

    import torch._dynamo
    from opacus.distributed import DifferentiallyPrivateDistributedDataParallel as Parallel

    import dpcalc.auditing.checks

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = 0 if os.fork() else 1  # After the imports, which take longer than the audits.
    distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    builds = (
        loops.with_opacus(model=lambda: Parallel(loops.linear())),
        on_ranks(own_seeds=True),
        on_ranks(own_seeds=False),
        on_ranks(own_seeds=False, noise_after_the_sum=True),
    )
    results = [dpcalc.audit(build, **loops.DECLARED) for build in builds]
    found = [[each.sigma_measured, [row.check for row in each.rows if not row.passed]] for each in results]
    if rank == 0:
        print(json.dumps(found))
        os.wait()
