"""Real Opacus loops, measured from outside: dpcalc's epsilon is the measured run's, or the loop is refused.

Record i has a long gradient along weight i alone. So an update shows which records it holds and how far each
moves it, and the spare weights, which no record touches, show the noise.
"""

import contextlib
import copy
import functools
import itertools
import math
import os
import pickle
import random
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from opacus import GradSampleModule, PrivacyEngine
from opacus.data_loader import DPDataLoader
from opacus.distributed import DifferentiallyPrivateDistributedDataParallel
from opacus.optimizers import DPOptimizer
from opacus.schedulers import ExponentialGradClip, ExponentialNoise
from opacus.utils.adaptive_clipping.adaptive_clipping_utils import PrivacyEngineAdaptiveClipping
from opacus.utils.batch_memory_manager import BatchMemoryManager
from opacus.utils.uniform_sampler import UniformWithReplacementSampler
from torch.utils.data import DataLoader, TensorDataset

import dpcalc
import dpcalc.opacus
from dpcalc.integrations.opacus.streams import torch_generator
from dpcalc.samplers import Poisson, TruncatedPoisson

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

RECORDS, SPARE = 100, 2000
DATA = TensorDataset(100 * torch.eye(RECORDS, RECORDS + SPARE))
GHOST = {"grad_sample_mode": "ghost"}
PER_LAYER = {"clipping": "per_layer", "max_grad_norm": [1.0]}


class Output(torch.nn.Module):
    """The model's output as its loss."""

    def __init__(self, reduction):
        super().__init__()
        self.reduction = reduction

    def forward(self, output):
        return output.flatten() if self.reduction == "none" else getattr(output, self.reduction)()


class Job:
    def __init__(self, *, loader=None, engine=None, wrap=lambda model: model, **options):
        self.layer = torch.nn.Linear(RECORDS + SPARE, 1, bias=False)
        self.engine = engine or PrivacyEngine(accountant="dpcalc")
        self.given_loader = DataLoader(DATA, batch_size=20, shuffle=True) if loader is None else loader
        self.given_optimizer = torch.optim.SGD(self.layer.parameters(), lr=0.1)
        self.given_criterion = Output(options.get("loss_reduction", "mean"))
        module = wrap(self.layer)
        made = self.engine.make_private(
            module=module,
            optimizer=self.given_optimizer,
            criterion=self.given_criterion,
            data_loader=self.given_loader,
            **{"noise_multiplier": 2.0, "max_grad_norm": 1.0} | options,
        )
        self.model = made[0] if options.get("wrap_model", True) else module
        self.optimizer, self.loader = made[1], made[-1]
        self.criterion = made[2] if len(made) == 4 else self.given_criterion
        self.sums, self.noises = [], []
        self.given_optimizer.register_step_post_hook(self.measure)

    def measure(self, *_):
        weight, optimizer = self.layer.weight, self.optimizer
        divisor = optimizer.expected_batch_size if optimizer.loss_reduction == "mean" else 1
        self.sums.append(weight.summed_grad[0, :RECORDS].clone())
        self.noises.append(weight.grad[0, RECORDS:] * divisor)

    def step(self, x):
        self.optimizer.zero_grad()
        self.criterion(self.model(x)).backward()
        self.optimizer.step()

    def epoch(self, batches=None):
        for (x,) in self.loader if batches is None else batches:
            self.step(x)

    def evaluate(self, batches):
        with torch.no_grad():
            for (x,) in batches:
                self.model(x)

    def split(self):
        manager = BatchMemoryManager(
            data_loader=self.loader, max_physical_batch_size=7, optimizer=self.optimizer
        )
        return manager.__enter__()


def workers(**options):
    return {"loader": DataLoader(DATA, batch_size=20, num_workers=1, prefetch_factor=3, **options)}


def own_sampler(q, steps):
    sampler = UniformWithReplacementSampler(num_samples=RECORDS, sample_rate=q, steps=steps)
    return {"loader": DataLoader(DATA, batch_sampler=sampler), "poisson_sampling": False}


def plain(job):
    for _ in range(4):
        job.epoch()


def split(job):
    loader = job.split()
    for _ in range(3):
        job.epoch(loader)


def scheduled(scheduler, job):
    schedule = scheduler(job.optimizer, gamma=0.8)
    for _ in range(4):
        job.epoch()
        schedule.step()


def evaluating(job):
    for _ in range(2):
        job.evaluate(job.loader)
        for (x,) in job.loader:
            job.evaluate(itertools.islice(job.loader, 2))
            job.step(x)
            job.evaluate(job.loader)


def stopping_early(job, loader=None):
    loader = loader or job.loader
    for stop in (2, 4, 1, 3):
        for index, (x,) in enumerate(loader):
            if index == stop:
                break
            job.step(x)
        job.evaluate(loader)
    job.epoch(loader)


def reading_ahead(job):
    for _ in range(4):
        job.epoch(batch for batch, _ in itertools.pairwise(itertools.chain(job.loader, [None])))


def two_iterators(job):
    for _ in range(2):
        job.epoch(itertools.chain.from_iterable(zip(job.loader, job.loader, strict=True)))


def seeding_each_step(job):
    for _ in range(10):
        torch.manual_seed(1)
        job.epoch([next(iter(job.loader))])


def peeking(job):
    next(iter(job.loader))
    for (x,) in job.loader:
        next(iter(job.loader))
        job.step(x)


def fresh_iterators(job, *, peek_every=None, skip_empty=False):
    for index in range(1, 60):
        if peek_every and index % peek_every == 0:
            next(iter(job.loader))
        (x,) = next(iter(job.loader))
        if len(x) or not skip_empty:
            job.step(x)


def with_loss(loss_of):
    def loop(job):
        for (x,) in job.loader:
            job.optimizer.zero_grad()
            loss_of(job, x).backward()
            job.optimizer.step()

    return loop


penalty = with_loss(lambda job, x: job.criterion(job.model(x)) + 1e-3 * job.layer.weight.abs().sum())
tied_weight = with_loss(lambda job, x: job.criterion(job.model(x) + x @ job.layer.weight.T))
two_views = with_loss(lambda job, x: job.criterion(job.model(x)) + job.criterion(job.model(2 * x)))
two_losses = with_loss(lambda job, x: job.criterion(out := job.model(x)) + job.criterion(out) / 2)
batch_term = with_loss(lambda job, x: (job.criterion(out := job.model(x)) + out.mean()) / 2)


def hook_replaced(job):
    job.optimizer.attach_step_hook(lambda optimizer: None)
    plain(job)


def rolling_back(job):
    job.epoch()
    best = job.engine.accountant.state_dict()
    plain(job)
    job.engine.accountant.load_state_dict(best)


SINGLES = {"loader": DataLoader(DATA, batch_size=1)}
noise_schedule = functools.partial(scheduled, ExponentialNoise)
clip_schedule = functools.partial(scheduled, ExponentialGradClip)

ACCOUNTED = {
    "plain": (plain, {}),
    "summed loss": (plain, {"loss_reduction": "sum"}),
    "functorch": (plain, {"grad_sample_mode": "functorch"}),
    "expanded weights": (plain, {"grad_sample_mode": "ew"}),
    "ghost": (plain, GHOST),
    "ghost, not wrapped": (plain, GHOST | {"wrap_model": False}),
    "drop_last": (plain, {"loader": DataLoader(DATA, batch_size=35, drop_last=True)}),
    "empty batches": (Job.epoch, SINGLES),
    "own sampler": (Job.epoch, own_sampler(0.3, 20)),
    "workers": (plain, workers()),
    "split": (split, {}),
    "split, ghost": (split, GHOST),
    "split, workers": (split, workers()),
    "noise schedule": (noise_schedule, {}),
    "clip schedule": (clip_schedule, {}),
    "clip schedule, ghost": (clip_schedule, GHOST),
    "clip schedule, per layer": (clip_schedule, PER_LAYER),
    "evaluation": (evaluating, {}),
    "break": (stopping_early, {}),
    "break, persistent workers": (stopping_early, workers(persistent_workers=True)),
    "break, split": (lambda job: stopping_early(job, job.split()), {}),
    "break, split, workers": (lambda job: stopping_early(job, job.split()), workers(persistent_workers=True)),
    "reading ahead": (reading_ahead, {}),
    "a list of batches": (lambda job: [job.epoch(list(job.loader)) for _ in range(3)], {}),
    "resuming mid-epoch": (lambda job: [job.epoch(itertools.islice(job.loader, 2, 5)) for _ in range(4)], {}),
    "no loader": (lambda job: job.epoch(DATA[batch] for batch in job.loader.batch_sampler), {}),
    "two iterators": (two_iterators, {}),
    "a seed at each step": (seeding_each_step, {}),
    "peeking": (peeking, SINGLES),
    "fresh iterators": (fresh_iterators, SINGLES),
    "fresh iterators, peeking": (functools.partial(fresh_iterators, peek_every=10), SINGLES),
    "penalty": (penalty, {}),
    "tied weight": (tied_weight, {}),
    "two views of a batch": (two_views, {}),
    "two losses, ghost": (two_losses, GHOST),
    "hook replaced": (hook_replaced, {}),
    "back to the best checkpoint": (rolling_back, {}),
}


def assert_covers(history, sums, noises):
    """Each recorded update is the measured one, to four standard errors, and so epsilon is too."""
    sums, noises = torch.stack(sums), torch.stack(noises)
    recorded = [(sigma, q) for sigma, q, steps in history for _ in range(steps)]
    assert len(recorded) == len(sums)
    (q,) = {q for _, q in recorded}
    rate, rate_error = float((sums > 0).float().mean()), 4 * math.sqrt(q / sums.numel())
    assert abs(rate - q) < rate_error

    moved = sums.max(dim=1).values
    sigmas = noises.std(dim=1) / torch.where(moved > 0, moved, moved.max())
    sigma_error = 4 / math.sqrt(2 * SPARE)
    assert sigmas.tolist() == pytest.approx([sigma for sigma, _ in recorded], rel=sigma_error)
    assert torch.corrcoef(noises).triu(1).abs().max() < 5 / math.sqrt(SPARE)
    large = [tuple(row.tolist()) for row in sums > 0 if row.sum() > 5]
    assert len(set(large)) == len(large)

    ends = itertools.accumulate(steps for _, _, steps in history)
    stages = [
        {"sigma": float(sigmas[end - steps : end].mean()) * (1 + sigma_error), "steps": steps}
        for end, (_, _, steps) in zip(ends, history, strict=True)
    ]
    least = dpcalc.epsilon(stages=[stage | {"q": rate - rate_error} for stage in stages], delta=1e-5)
    accountant = dpcalc.opacus.OpacusAccountant()
    accountant.load_state_dict({"history": history})
    assert accountant.get_epsilon(1e-5) >= least.epsilon


@pytest.mark.parametrize(("loop", "options"), ACCOUNTED.values(), ids=ACCOUNTED)
def test_epsilon_is_never_below_the_measured_runs(loop, options):
    torch.manual_seed(0)
    job = Job(**options)
    loop(job)
    assert_covers(job.engine.accountant.history, job.sums, job.noises)


def adding_up_batches(job):
    for index, (x,) in enumerate(job.loader):
        job.optimizer.signal_skip_step(do_skip=index < 4)
        job.step(x)


def reusing_a_batch(job):
    for (x,) in job.loader:
        job.step(x)
        job.step(x)


def reusing_a_part(job):
    for (x,) in job.split():
        job.step(x)
        job.step(x)


def two_optimisers_on_a_batch(job):
    other = Job(engine=job.engine)
    for (x,) in job.loader:
        other.step(x)
        job.step(x)


def two_engines_on_a_batch(job):
    other = Job(loader=job.loader, poisson_sampling=False)
    for (x,) in job.loader:
        other.step(x)
        job.step(x)


def following_the_batch(job):
    for (x,) in job.loader:
        job.optimizer.expected_batch_size = len(x)
        job.step(x)


def given_optimiser(job):
    (x,) = next(iter(job.loader))
    job.criterion(job.model(x)).backward()
    job.given_optimizer.step()


def given_criterion(job):
    job.criterion = job.given_criterion
    job.epoch()


def given_optimiser_and_criterion(job, epochs_before=0):
    for _ in range(epochs_before):
        job.epoch()
    job.criterion = job.given_criterion
    given_optimiser(job)


def two_batches_in_a_pass(job, pairs):
    for (a,), (b,) in pairs:
        job.optimizer.zero_grad()
        (job.criterion(job.model(a)) + job.criterion(job.model(b))).backward()
        job.optimizer.step()


def two_draws(job):
    two_batches_in_a_pass(job, [(next(iter(job.loader)), next(iter(job.loader)))])


def zipped(job):
    two_batches_in_a_pass(job, zip(job.loader, job.loader, strict=True))


def second_loss(job):
    (x,) = next(iter(job.loader))
    job.criterion(job.model(x)).backward()
    job.model(x).mean().backward()
    job.optimizer.step()


def changed(change):
    return lambda job: job.epoch((change(x),) for (x,) in job.loader)


# The loop, its options, how many updates come first, and the cause that the message names.
REFUSED = {
    "signal_skip_step": (adding_up_batches, {}, 0, "adds up several batches"),
    "signal_skip_step, ghost": (adding_up_batches, GHOST, 0, "adds up several batches"),
    "batch reused": (reusing_a_batch, {}, 1, "no fresh batch"),
    "batch reused, workers": (reusing_a_batch, workers(), 1, "no fresh batch"),
    "part reused": (reusing_a_part, {}, 0, "This update"),
    "two optimisers": (two_optimisers_on_a_batch, {}, 0, "no fresh batch"),
    "two engines": (two_engines_on_a_batch, {}, 0, "no fresh batch"),
    "loader passed in": (lambda job: job.epoch(job.given_loader), {}, 0, "make_private returned"),
    "epoch reused": (lambda job: job.epoch(list(job.loader) * 2), {}, 5, "no fresh batch"),
    "batch left out": (lambda job: job.epoch(itertools.islice(job.loader, 0, 5, 2)), {}, 1, "passed over"),
    "records doubled": (changed(lambda x: torch.cat([x, x])), {}, 0, "once and whole"),
    "batch cut": (changed(lambda x: x[:8]), {}, 0, "once and whole"),
    "divisor": (following_the_batch, {}, 1, "expected_batch_size"),
    "optimiser passed in": (given_optimiser, {}, 0, "no noise"),
    "optimiser passed in, ghost": (given_optimiser, GHOST, 0, "no noise"),
    "criterion passed in": (given_criterion, GHOST, 0, "not clipped"),
    "both passed in": (given_optimiser_and_criterion, GHOST, 0, "no noise"),
    "both passed in, later": (lambda job: given_optimiser_and_criterion(job, 1), GHOST, 5, "no noise"),
    "penalty, ghost": (penalty, GHOST, 0, "uses 'weight' other than"),
    "tied weight, ghost": (tied_weight, GHOST, 0, "uses 'weight' other than"),
    "tied weight, not wrapped": (tied_weight, GHOST | {"wrap_model": False}, 0, "uses 'weight' other than"),
    "term for the batch, ghost": (batch_term, GHOST, 0, "for the whole batch"),
    "two draws in a pass": (two_draws, {}, 0, "adds up several batches"),
    # This seed's first two pairs have equal sizes, which hides that they are two batches.
    "zipped in a pass": (zipped, {"grad_sample_mode": "functorch"}, 2, "adds up several batches"),
    "empty draws left out": (functools.partial(fresh_iterators, skip_empty=True), SINGLES, 3, "passed over"),
    "cycle": (lambda job: job.epoch(itertools.cycle(job.loader)), {}, 5, "anew for each epoch"),
    "second loss, ghost": (second_loss, GHOST, 0, "not clipped"),
}


@pytest.mark.parametrize(("loop", "options", "sound", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_loop_with_no_bound_is_refused_before_its_update(loop, options, sound, cause):
    torch.manual_seed(0)
    job = Job(**options)
    weights = [job.layer.weight.detach().clone()]
    job.given_optimizer.register_step_post_hook(lambda *_: weights.append(job.layer.weight.detach().clone()))
    with pytest.raises(dpcalc.InputError, match=cause):
        loop(job)
    assert len(job.sums) == sound
    assert torch.equal(job.layer.weight, weights[-1])


def test_a_full_batch_can_be_reused():
    job = Job(loader=DataLoader(DATA, batch_size=RECORDS))
    job.epoch([next(iter(job.loader))] * 3)
    job.epoch(itertools.islice(itertools.cycle(job.loader), 3))
    assert job.engine.accountant.history == [(2, 1, 6)]
    assert torch.stack(job.sums).flatten().tolist() == pytest.approx([1] * 6 * RECORDS, rel=1e-4)


class Twice(torch.nn.Module):
    """A layer that uses its own parameter twice."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return (x * self.scale).sin() * self.scale


class Network(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.linear, self.twice, self.run = torch.nn.Linear(4, 4), Twice(), forward

    def forward(self, x):
        return self.run(self, x).float().sum(dim=1)


def residual(net, x):
    hidden = net.linear(x)
    return hidden + net.twice(net.twice(hidden))


def tied_after(net, x):
    return torch.nn.functional.linear(net.twice(net.linear(x)), net.linear.weight)


def tied_before(net, x):
    return net.twice(net.linear(torch.nn.functional.linear(x, net.linear.weight)))


def tapped(net, x):
    """A forward hook sees a layer's output before Opacus's backward hook is attached to it."""
    taps = []
    with net.linear.register_forward_hook(lambda layer, inputs, output: taps.append(output)):
        return net.twice(net.linear(x)) + taps[0]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("forward", [residual, tied_after, tied_before, tapped])
def test_ghost_clipping_bounds_a_record_or_is_refused(forward, autocast):
    torch.manual_seed(0)
    network = Network(forward)
    model, optimizer, criterion, loader = PrivacyEngine(accountant="dpcalc").make_private(
        module=network,
        optimizer=torch.optim.SGD(network.parameters()),
        criterion=Output("mean"),
        data_loader=DataLoader(TensorDataset(torch.randn(1, 4))),
        noise_multiplier=1,
        max_grad_norm=0.1,
        **GHOST,
    )
    with torch.autocast("cpu", enabled=autocast):
        loss = criterion(model(*next(iter(loader))))
    loss.backward()
    if forward is residual:
        optimizer.step()
        clipped = torch.cat([parameter.summed_grad.flatten() for parameter in network.parameters()])
        assert float(clipped.norm()) == pytest.approx(0.1, rel=0.02)
    else:
        with pytest.raises(dpcalc.InputError, match=r"uses 'linear\.\w+' other than"):
            optimizer.step()


@pytest.mark.parametrize("options", [{}, GHOST])
def test_the_standard_module_keeps_nothing_of_the_adapter(options):
    job = Job(**options)
    job.epoch()
    layer = job.model.to_standard_module()
    assert b"dpcalc" not in pickle.dumps(layer)
    job.given_optimizer._optimizer_step_post_hooks.clear()
    layer(DATA.tensors[0]).sum().backward()
    job.given_optimizer.step()


def test_a_refused_sum_does_not_reach_the_next_update():
    job = Job()
    with pytest.raises(dpcalc.InputError):
        adding_up_batches(job)
    (x,) = next(iter(job.loader))
    job.step(x)
    assert float(job.sums[0].sum()) == pytest.approx(len(x), rel=1e-4)


def test_adaptive_clipping_is_refused():
    settings = {"target_unclipped_quantile": 0.5, "clipbound_learning_rate": 0.2, "unclipped_num_std": 2}
    with pytest.raises(dpcalc.InputError, match="adaptive clipping"):
        Job(clipping="adaptive", max_clipbound=9, min_clipbound=0.1, **settings)
    job = Job(engine=PrivacyEngineAdaptiveClipping(accountant="dpcalc"), noise_multiplier=0.5, **GHOST)
    job.given_criterion.reduction = "none"
    with pytest.raises(dpcalc.InputError, match="adaptive clipping"):
        job.epoch()
    assert not job.sums


@pytest.mark.parametrize("secure_mode", [False, True])
def test_parts_made_by_hand_are_watched(secure_mode):
    model = GradSampleModule(torch.nn.Linear(RECORDS + SPARE, 1))
    settings = {"noise_multiplier": 1, "max_grad_norm": 1, "expected_batch_size": 25}
    sgd = torch.optim.SGD(model.parameters())
    optimizer = DPOptimizer(sgd, secure_mode=secure_mode, **settings)
    loader, accountant = DPDataLoader(DATA, sample_rate=0.25), dpcalc.opacus.OpacusAccountant()
    with pytest.raises(dpcalc.InputError, match=r"accountant\.watch"):
        accountant.get_optimizer_hook_fn(sample_rate=0.01)
    accountant.watch(optimizer=optimizer, data_loader=loader)
    job = SimpleNamespace(model=model, optimizer=optimizer, criterion=torch.mean)
    for (x,) in loader:
        Job.step(job, x)
    assert accountant.history == [(1, 0.25, 4)]

    class Quiet(DPOptimizer):
        def add_noise(self):
            pass

    for other, cause in ((optimizer, "watched already"), (Quiet(sgd, **settings), "cannot follow")):
        with pytest.raises(dpcalc.InputError, match=cause):
            accountant.watch(optimizer=other, data_loader=loader)


def test_resuming_with_the_same_seed_draws_new_batches_and_noise(tmp_path):
    sums, noises = [], []
    for session in range(3):
        torch.manual_seed(0)
        job = Job(noise_generator=torch.Generator().manual_seed(0))
        if session:
            job.engine.load_checkpoint(path=tmp_path / "a.pt", module=job.model, optimizer=job.optimizer)
        job.epoch()
        job.engine.save_checkpoint(path=tmp_path / "a.pt", module=job.model, optimizer=job.optimizer)
        sums, noises = sums + job.sums, noises + job.noises
    assert_covers(job.engine.accountant.history, sums, noises)
    stage = {"opacus": tmp_path / "a.pt", "sampling": "poisson"}
    checked = dpcalc.check({"budget": {"epsilon": 9, "delta": 1e-5}, "stage": [stage]})
    assert checked.epsilon == pytest.approx(job.engine.get_epsilon(1e-5))


def test_two_models_on_one_engine_add_up():
    torch.manual_seed(0)
    first = Job()
    second = Job(engine=first.engine)
    for job, (x,) in zip(itertools.cycle([first, second]), itertools.chain(first.loader, second.loader)):
        job.step(x)
    assert_covers(first.engine.accountant.history, first.sums + second.sums, first.noises + second.noises)


def test_one_seed_gives_one_training_and_its_parts_can_be_copied():
    jobs = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        jobs.append(Job())
        jobs[-1].epoch()
    assert [torch.equal(jobs[0].layer.weight, job.layer.weight) for job in jobs] == [True, True, False]
    assert pickle.loads(pickle.dumps(jobs[0].engine)).accountant.history == [(2, 0.2, 5)]
    assert len(list(copy.deepcopy(jobs[0].loader))) == 5


def test_the_noise_takes_its_whole_state_from_the_seed():
    seed = np.random.SeedSequence(5)
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": seed.generate_state(624), "pos": 624}}
    drawn = torch.randint(2**16, (50,), generator=torch_generator(seed, torch.device("cpu")))
    assert drawn.tolist() == (twister.random_raw(50) % 2**16).tolist()


@pytest.mark.parametrize("batch_size", [2, 50, 100])
def test_equal_sizes_raise_no_false_alarm(batch_size):
    rng = random.Random(batch_size)
    torch.manual_seed(0)
    job = Job(loader=DataLoader(TensorDataset(DATA.tensors[0][: 2 * batch_size]), batch_size=batch_size))
    loops = [plain, evaluating, stopping_early, reading_ahead, two_iterators, split, seeding_each_step]
    for loop in rng.choices(loops, k=25):
        loop(job)
    assert len(job.engine.accountant) == len(job.sums)


def rank_main(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    wrap, results = DifferentiallyPrivateDistributedDataParallel, []
    with pytest.raises(dpcalc.InputError, match="Each rank samples all"):
        Job(wrap=wrap, loader=DPDataLoader(DATA, sample_rate=0.2), poisson_sampling=False)
    with pytest.raises(dpcalc.InputError, match=f"rank {rank} of 2"):
        Job(wrap=wrap, loader=DataLoader(DATA, batch_sampler=Poisson(RECORDS, 20)), poisson_sampling=False)
    for seed, peeks, agree in [(0, 0, True), (rank, 0, False), (0, rank, False)]:
        sampler = TruncatedPoisson(RECORDS, 20, seed, rank=rank, world_size=2)
        job = Job(wrap=wrap, loader=DataLoader(DATA, batch_sampler=sampler), poisson_sampling=False)
        for _ in range(peeks):
            next(iter(job.loader))
        with contextlib.nullcontext() if agree else pytest.raises(dpcalc.InputError, match="same `seed`"):
            job.epoch()
        assert len(job.sums) == 5 * agree
    sharded = DataLoader(DATA, batch_sampler=Poisson(RECORDS, 20, seed=0, rank=rank, world_size=2))
    # With 2 records to a batch, a rank's share is often empty.
    for loop, options in [
        (plain, {"wrap": torch.nn.parallel.DistributedDataParallel}),
        (split, GHOST),
        (clip_schedule, PER_LAYER),
        (Job.epoch, {"loader": DataLoader(DATA, batch_size=2)}),
        (plain, {"loader": sharded, "poisson_sampling": False}),
    ]:
        torch.manual_seed(0)
        job = Job(**{"wrap": wrap, "loss_reduction": "sum"} | options)
        # The step hook sees a rank's own sum, before the ranks' are added up in place.
        own = []
        job.optimizer.attach_step_hook(
            lambda _, job=job, own=own: own.append(job.layer.weight.summed_grad.clone())
        )
        loop(job)
        results.append((job.engine.accountant.history, [each[0, :RECORDS] for each in own], job.noises))
    torch.save(results, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_ranks_with_one_seed_make_one_poisson_sample(tmp_path):
    script = f"import runpy, sys, pathlib; runpy.run_path({__file__!r})['rank_main']"
    script += "(int(sys.argv[1]), pathlib.Path(sys.argv[2]))"
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    ranks = [
        subprocess.Popen([sys.executable, "-c", script, rank, tmp_path], env=environment) for rank in "01"
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for (history, sums, noises), (same, others, _) in zip(
        *(torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in "01"), strict=True
    ):
        assert history == same
        assert_covers(history, [a + b for a, b in zip(sums, others, strict=True)], noises)
        assert [int(each.count_nonzero()) for each in sums] != [int(each.count_nonzero()) for each in others]
