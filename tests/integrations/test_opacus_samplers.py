"""dpcalc's samplers in real Opacus loops."""

import itertools
import json

import pytest
import torch
from opacus import PrivacyEngine
from opacus.schedulers import ExponentialNoise
from torch.utils.data import DataLoader

import dpcalc
from dpcalc.samplers import BallsInBins, Cyclic, Padded, Poisson, TruncatedPoisson
from tests.integrations.test_opacus_loops import DATA, RECORDS, SPARE, Job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SAMPLERS = {
    "poisson": lambda: Poisson(RECORDS, 30, seed=1),
    "truncated": lambda: TruncatedPoisson(RECORDS, 30, seed=1, max_batch_size=32),
    "balls-in-bins": lambda: BallsInBins(RECORDS, 30, seed=1),
    "cyclic": lambda: Cyclic(RECORDS, 30, seed=1, bands=2),
}


def job_with(sampler, data=DATA, engine=None, **options):
    return Job(
        loader=DataLoader(data, batch_sampler=sampler, **options), engine=engine, poisson_sampling=False
    )


def spent(*stages):
    return pytest.approx(dpcalc.epsilon(stages=stages, delta=1e-5).epsilon, rel=1e-9)


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_engine_and_a_plan_charge_what_the_sampler_describes(name, tmp_path):
    sampler = SAMPLERS[name]()
    job = job_with(sampler)
    job.epoch()
    job.epoch(job.split())
    stage = sampler.stage(sigma=2, **({"coefficients": [1, 0]} if name == "cyclic" else {}))
    assert len(job.sums) == stage["steps"] == 8
    assert job.engine.get_epsilon(1e-5) == spent(stage)

    job.engine.save_checkpoint(path=tmp_path / "run.pt", module=job.model)
    resumed = PrivacyEngine(accountant="dpcalc")
    resumed.accountant.load_state_dict(torch.load(tmp_path / "run.pt")["privacy_accountant_state_dict"])
    assert resumed.get_epsilon(1e-5) == spent(stage)

    (tmp_path / "run.json").write_text(json.dumps({"history": job.engine.accountant.history}))
    plan = (
        'version = 1\n[budget]\nepsilon = 50\ndelta = 1e-5\n[[stage]]\nopacus = "run.json"\nsampling = "{}"\n'
    )
    (tmp_path / "privacy.toml").write_text(plan.format(name))
    assert dpcalc.check(tmp_path / "privacy.toml").epsilon == spent(stage)
    (tmp_path / "privacy.toml").write_text(plan.format("balls-in-bins" if name == "poisson" else "poisson"))
    with pytest.raises(dpcalc.InputError, match="`sampling`"):
        dpcalc.check(tmp_path / "privacy.toml")


def test_an_epoch_of_bins_reads_each_record_once_with_workers_and_empty_batches():
    job = job_with(BallsInBins(RECORDS, 2, seed=3), num_workers=1)
    job.epoch()
    assert any(not each.any() for each in job.sums)
    assert torch.allclose(sum(job.sums), torch.ones(RECORDS), atol=1e-4)


def test_each_begun_epoch_of_bins_counts_whole_at_its_least_noise():
    sampler = BallsInBins(RECORDS, 10, seed=1)
    job = job_with(sampler)
    job.epoch(itertools.islice(job.loader, 2))
    job.evaluate(job.loader)
    job.epoch(itertools.islice(job.loader, 2))
    schedule = ExponentialNoise(job.optimizer, gamma=0.9)
    for (x,) in job.loader:
        job.step(x)
        schedule.step()
    stages = sampler.stage(sigma=2, epochs=2), sampler.stage(sigma=2 * 0.9**9, epochs=1)
    assert job.engine.get_epsilon(1e-5) == spent(*stages)


def test_a_seed_does_not_replay_batches_after_a_restart():
    first = job_with(BallsInBins(RECORDS, 10, seed=1))
    first.epoch()
    engine = PrivacyEngine(accountant="dpcalc")
    engine.accountant.load_state_dict(first.engine.accountant.state_dict())
    second = job_with(BallsInBins(RECORDS, 10, seed=1), engine=engine)
    second.epoch()
    assert not torch.equal(first.sums[0] > 0, second.sums[0] > 0)


def test_padding_without_a_padded_data_set_is_refused():
    with pytest.raises(dpcalc.InputError, match="Padded"):
        job_with(TruncatedPoisson(len(DATA), 20, pad=True))


def test_two_open_loaders_of_one_batch_size_keep_their_own_noise():
    engine = PrivacyEngine(accountant="dpcalc")
    data = Padded(DATA, blank=(torch.ones(RECORDS + SPARE),))
    pair = [TruncatedPoisson(RECORDS, size, max_batch_size=50, pad=True) for size in (50, 10)]
    jobs = [job_with(sampler, data, engine) for sampler in pair]
    jobs[0].optimizer.noise_multiplier = 0.7
    for batches in zip(*(job.loader for job in jobs), strict=False):
        for job, ((x,), _) in zip(jobs, batches, strict=True):
            job.step(x)
    assert [(sigma, drawn["batch_size"]) for sigma, drawn, _ in engine.accountant.history] == [
        (0.7, 50),
        (2, 10),
    ] * 2


def test_padding_adds_nothing_to_an_update():
    sampler = TruncatedPoisson(RECORDS, 20, seed=1, max_batch_size=25, pad=True)
    job = job_with(sampler, Padded(DATA, blank=(torch.ones(RECORDS + SPARE),)))
    for (x,), weights in job.loader:
        assert len(x) == 25
        job.optimizer.zero_grad()
        (job.model(x).flatten() * weights).mean().backward()
        job.optimizer.step()
        assert float(job.sums[-1].sum()) == pytest.approx(float(weights.sum()), rel=1e-4)
    assert job.engine.get_epsilon(1e-5) == spent(sampler.stage(sigma=2))


@pytest.mark.parametrize(
    "sampler", [BallsInBins(RECORDS, 30), Cyclic(RECORDS, 30, bands=3), Poisson(RECORDS, 30)]
)
def test_the_noise_for_a_target_fits_the_sampler(sampler):
    model, engine = torch.nn.Linear(RECORDS + SPARE, 1), PrivacyEngine(accountant="dpcalc")
    model, optimizer, loader = engine.make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        data_loader=DataLoader(DATA, batch_sampler=sampler),
        poisson_sampling=False,
        target_epsilon=3,
        target_delta=1e-5,
        epochs=2,
        max_grad_norm=1.0,
    )
    for (x,) in itertools.chain(loader, loader):
        optimizer.zero_grad()
        model(x).mean().backward()
        optimizer.step()
    assert 2.98 <= engine.get_epsilon(1e-5) <= 3


def test_a_shard_for_another_world_is_refused():
    with pytest.raises(dpcalc.InputError, match="rank 0 of 1"):
        job_with(Poisson(RECORDS, 10, rank=1, world_size=2))


def test_the_first_batch_may_be_empty():
    jobs = [job_with(Poisson(RECORDS, 1, seed=seed)) for seed in range(8)]
    for job in jobs:
        job.epoch(itertools.islice(job.loader, 1))
    assert any(not job.sums[0].any() for job in jobs)


@pytest.mark.parametrize("name", SAMPLERS)
def test_asking_at_every_step_records_only_what_is_new(name, monkeypatch):
    job, answers, copies = job_with(SAMPLERS[name]()), [], []
    for sigma, batches in ((2, 4), (2, 4), (3, 4), (3, 2), (3, 4)):
        job.optimizer.noise_multiplier = sigma
        for (x,) in itertools.islice(job.loader, 4 if name == "cyclic" else batches):
            job.step(x)
            copies.append(job.engine.accountant.as_accountant())
            with monkeypatch.context() as patch:
                patch.setattr(dpcalc.Accountant, "record", counted(dpcalc.Accountant.record, calls := []))
                answers.append(job.engine.get_epsilon(1e-5))
            assert len(calls) <= 1
    assert answers == pytest.approx([copy.epsilon(1e-5) for copy in copies], rel=5e-4)


def counted(function, calls):
    return lambda *args, **keys: calls.append(keys) or function(*args, **keys)
