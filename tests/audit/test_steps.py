"""Many unlike steps. The truth is how each was written: its sigma, or the check that its fault breaks."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import dpcalc
from tests.audit import loops
from tests.audit.loops import BATCH, CLIP, DECLARED, SIGMA, by_hand, mlp, with_opacus, without_optimizer

TINY = {"model": lambda: nn.Linear(1, 2), "data": partial(loops.table, features=1, classes=2)}
MLP = {"model": mlp, "gradients": loops.by_layers}
TEXT = {"model": loops.Text, "data": loops.tokens, "gradients": loops.looped}
SHUFFLED = {"loader": loops.shuffled, "divisor": lambda size: size}
SHORT = {"scale": lambda **_: 0.9}


def drawing(draw):
    return lambda: draw


def seeded_by(**about):
    return torch.from_numpy(
        np.random.default_rng([about["step"], about["place"]]).normal(size=about["total"].shape)
    )


def augment(x, **_):
    x += 0.1 * torch.randn_like(x)


HONEST = {
    "tiny": by_hand(**TINY),
    "tokens": by_hand(**TEXT),
    "dropout, vmap, Adam": by_hand(
        model=lambda: mlp(nn.Dropout(0.3)),
        gradients=loops.vmapped,
        update=loops.with_optimizer(torch.optim.Adam),
    ),
    "dropout, augmentation": by_hand(
        model=lambda: mlp(nn.Dropout(0.5)), gradients=loops.by_layers, before=augment
    ),
    "NumPy, no optimiser": by_hand(noise=loops.from_numpy, update=without_optimizer()),
    "NumPy's global": by_hand(noise=loops.from_global_numpy),
    "NumPy by step": by_hand(noise=drawing(lambda **about: seeded_by(**about).float())),
    "secret seeds": by_hand(noise=loops.from_secret_seeds),
    "momentum by hand": by_hand(update=without_optimizer(momentum=0.9, decay=0.01, schedule=0.9)),
    "own optimiser": by_hand(scale=lambda **_: 0, update=loops.with_optimizer(loops.NoisySgd)),
    "noise on the weights": by_hand(scale=lambda **_: 0, update=loops.noise_after_the_optimizer),
    "layers clipped to a share": by_hand(clip=partial(loops.clip_layers, clip=CLIP / 2**0.5)),
    "unlike noise for each layer": by_hand(
        clip=lambda each: [loops.clip_each([one], CLIP * (1 + place))[0] for place, one in enumerate(each)],
        scale=lambda place, **_: 2**0.5 * (1 + place),
    ),
    "accumulation": loops.accumulating(),
    "Opacus": with_opacus(model=lambda: mlp(nn.Dropout(0.2), nn.LayerNorm(16))),
    "Opacus, functorch": with_opacus(grad_sample_mode="functorch"),
    "Opacus, ghost": with_opacus(**TEXT, grad_sample_mode="ghost"),
    "Opacus, per layer": with_opacus(clipping="per_layer", max_grad_norm=[0.3, 4.0]),
    "adapter, memory manager": with_opacus(accountant="dpcalc", physical=4),
    "adapter, ghost": with_opacus(accountant="dpcalc", grad_sample_mode="ghost"),
}


def ghost_bias_norm(gradients):
    """As if the bias's gradients at the 6 places of a sequence were orthogonal."""
    return loops.summed(
        gradients, (CLIP / loops.norms([*gradients[:2], gradients[2] / 6**0.5, *gradients[3:]])).clamp(max=1)
    )


def count_in_a_buffer():
    model = loops.linear()
    model.register_buffer("total", torch.zeros(12))
    return model


def laplace(total, **_):
    return torch.distributions.Laplace(0, 0.5**0.5).sample(total.shape)


def kept_noise():
    kept = {}
    return lambda total, place, **_: kept.setdefault(place, torch.randn_like(total))


def reseeding(seed):
    return lambda step, **_: torch.manual_seed(seed(step))


FAULTY = {
    "10% short": (by_hand(**MLP, **SHORT), "sigma"),
    "10% short, tiny": (by_hand(**TINY, **SHORT), "sigma"),
    "10% short, tokens, a high clip norm": (
        by_hand(**TEXT, clip=partial(loops.clip_each, clip=100 * CLIP), scale=lambda **_: 90),
        "sigma",
    ),
    "10% short, NumPy, momentum by hand": (
        by_hand(**SHORT, noise=loops.from_numpy, update=without_optimizer(momentum=0.9)),
        "sigma",
    ),
    "10% short, urandom": (by_hand(**MLP, **SHORT, noise=loops.from_urandom), "sigma"),
    "10% short, Opacus": (with_opacus(noise_multiplier=0.9 * SIGMA), "sigma"),
    "half the noise on one bias": (
        by_hand(**MLP, scale=lambda place, **_: 0.5 if place == 3 else 1),
        "sigma",
    ),
    "off by the batch size": (by_hand(scale=lambda **_: 1 / BATCH), "sigma"),
    "clipped by the squared norm": (
        by_hand(**MLP, clip=lambda each: loops.summed(each, (CLIP / loops.norms(each) ** 2).clamp(max=1))),
        "sigma",
    ),
    "half the noise, urandom, tiny": (
        by_hand(**TINY, noise=loops.from_urandom, scale=lambda **_: 0.5),
        "sigma",
    ),
    "ghost ignores the clip norm": (
        with_opacus(grad_sample_mode="ghost", spoil=lambda model, _: setattr(model, "max_grad_norm", 1.0)),
        "sigma",
    ),
    "ghost bias norm": (by_hand(**TEXT, clip=ghost_bias_norm), "sigma"),
    "noise before accumulation, fixed parts": (loops.accumulating(noise_each=True, parts=4), "sigma"),
    "noise before accumulation": (loops.accumulating(noise_each=True), "noise-scale"),
    "no noise": (with_opacus(noise_multiplier=0), "every-tensor"),
    "one tensor without noise": (by_hand(scale=lambda place, **_: place != 1), "every-tensor"),
    "noise on used rows only, of many": (
        by_hand(
            model=lambda: nn.Sequential(nn.Embedding(30_000, 1), nn.Flatten(), nn.Linear(1, 3)),
            data=lambda: (20_012 + 29 * loops.tokens(length=1)[0], loops.tokens()[1]),
            gradients=loops.looped,
            scale=lambda total, place, **_: total != 0 if place == 0 else 1,
        ),
        "every-tensor",
    ),
    "batch clipped": (by_hand(clip=loops.clip_batch), "independence"),
    "a sum in a buffer": (
        by_hand(model=count_in_a_buffer, before=lambda model, x, **_: model.total.add_(x.sum(0))),
        "buffers",
    ),
    "a weight set from the data": (
        by_hand(before=lambda model, x, **_: model.weight.data.sub_(x.sum(0))),
        "buffers",
    ),
    "seeded at each step": (by_hand(before=reseeding(lambda step: 0)), "fresh-steps"),
    "seeds go round": (by_hand(before=reseeding(lambda step: step % 10)), "fresh-steps"),
    "NumPy's seeds go round": (
        by_hand(noise=drawing(lambda step, **about: seeded_by(step=step % 5, **about).float())),
        "fresh-steps",
    ),
    "noise drawn once": (by_hand(noise=kept_noise), "fresh-steps"),
    "one seed for all tensors": (
        by_hand(noise=drawing(lambda step, total, **_: loops.from_private_generator(step)(total))),
        "fresh-weights",
    ),
    "one NumPy seed for all tensors": (
        by_hand(noise=drawing(lambda place, **about: seeded_by(place=0, **about).float())),
        "fresh-weights",
    ),
    "a row broadcast": (
        by_hand(noise=drawing(lambda total, **_: torch.randn(total.shape[-1]))),
        "fresh-weights",
    ),
    "Laplace": (by_hand(noise=drawing(laplace)), "gaussian"),
    "uniform": (
        by_hand(noise=drawing(lambda total, **_: torch.rand_like(total) * 12**0.5)),
        "gaussian",
    ),
    "clamped": (
        by_hand(noise=drawing(lambda total, **_: torch.randn_like(total).clamp(-2, 2))),
        "gaussian",
    ),
    "empty batch skipped": (by_hand(before=lambda size, **_: size == 0), "empty-batch"),
    "divided by the true size": (by_hand(divisor=lambda size: max(size, 1)), "noise-scale"),
    "noise follows the size": (by_hand(scale=lambda size, **_: (1 + size / BATCH) ** 0.5), "noise-scale"),
}


def outcomes(result):
    return {row.check: row.passed for row in result.rows}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_step_passes_and_its_sigma_is_measured(name):
    result = dpcalc.audit(HONEST[name], **DECLARED)
    assert result.passed is True, result.failure()
    assert result.sigma_measured == pytest.approx(SIGMA, rel=0.05)


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_step_is_refuted_by_the_check_for_its_fault(name):
    build, check = FAULTY[name]
    result = dpcalc.audit(build, **DECLARED)
    assert result.passed is False
    assert outcomes(result).get(check) is False, result.failure()
    assert all(row.cause for row in result.rows if row.check == check)


@pytest.mark.parametrize(
    "build",
    [
        by_hand(**SHUFFLED, **MLP, data=partial(loops.table, 327)),
        by_hand(**SHUFFLED, **MLP, update=without_optimizer(decay=0.1), noise=loops.from_numpy),
        by_hand(**SHUFFLED),
        loops.counting_calls(4),
        with_opacus(poisson_sampling=False),
    ],
)
def test_a_step_may_divide_by_a_size_that_is_public(build):
    result = dpcalc.audit(build, **DECLARED | {"sampling": "shuffle"})
    assert result.passed is True, result.failure()
    assert result.sigma_measured == pytest.approx(SIGMA, rel=0.05)


@pytest.mark.parametrize(
    ("changes", "check"),
    [
        (SHORT, "sigma"),
        (MLP | {"clip": loops.clip_batch}, "independence"),
        ({"data": partial(loops.table, 324), "scale": lambda size, **_: size / BATCH}, "noise-scale"),
    ],
)
def test_faults_are_found_in_batches_of_a_fixed_size(changes, check):
    result = dpcalc.audit(by_hand(**SHUFFLED | changes), **DECLARED | {"sampling": "shuffle"})
    assert outcomes(result)[check] is False, result.failure()


@pytest.mark.parametrize(
    "build",
    [
        by_hand(noise=loops.from_urandom),
        by_hand(noise=loops.from_urandom, update=without_optimizer(momentum=0.9)),
        by_hand(update=without_optimizer(rule=torch.sign), noise=loops.from_numpy),
        by_hand(update=without_optimizer(rule=torch.sign), noise=loops.from_urandom),
    ],
)
def test_what_cannot_be_checked_is_no_pass_and_no_refutation(build):
    result = dpcalc.audit(build, **DECLARED)
    assert result.passed is None, result.failure()
    assert outcomes(result)["sigma"] is None
    assert result.epsilon_measured is None


def test_a_step_that_fails_in_some_company_does_not_pass_for_independent():
    def refuse_three(size, **_):
        if size == 3:
            raise ValueError

    assert outcomes(dpcalc.audit(by_hand(before=refuse_three), **DECLARED))["independence"] is None


def test_a_tensor_outside_the_model_is_no_pass():
    def build():
        model, loader, step = by_hand()()
        centre = torch.zeros(12, requires_grad=True)
        apply = loops.with_optimizer()([centre])
        return model, loader, lambda batch: (step(batch), apply([batch[0].sum(0)]))

    assert outcomes(dpcalc.audit(build, **DECLARED))["every-tensor"] is None


def test_without_clipping_no_epsilon_holds():
    result = dpcalc.audit(by_hand(**TEXT, clip=lambda each: [one.sum(0) for one in each]), **DECLARED)
    assert (outcomes(result)["sigma"], result.epsilon_measured) == (False, math.inf)


def test_batch_norm_mixes_records_and_keeps_their_statistics():
    result = dpcalc.audit(by_hand(model=lambda: mlp(nn.BatchNorm1d(16)), gradients=loops.jointly), **DECLARED)
    assert (outcomes(result)["independence"], outcomes(result)["buffers"]) == (False, False)
    assert any("is a batch norm" in (row.cause or "") for row in result.rows)


def test_more_noise_than_declared_passes():
    result = dpcalc.audit(by_hand(scale=lambda **_: 2), **DECLARED)
    assert result.passed
    assert result.sigma_measured == pytest.approx(2 * SIGMA, rel=0.05)
    assert result.epsilon_measured < result.epsilon


def test_clipping_each_layer_is_named_and_costs_the_root_of_their_number():
    result = dpcalc.audit(by_hand(**MLP, clip=loops.clip_layers), **DECLARED)
    assert result.passed is False
    assert result.sigma_measured == pytest.approx(SIGMA / math.sqrt(4), rel=0.05)
    assert "Each of 4 tensors is clipped by itself" in result.rows[0].cause


def test_a_learning_rate_that_follows_the_data_is_refuted():
    def build():
        optimizers = []

        def sgd(weights, lr):
            optimizers.append(torch.optim.SGD(weights, lr))
            return optimizers[0]

        def before(x, **_):
            optimizers[0].param_groups[0]["lr"] = 0.1 / (1 + float(x.abs().sum()))

        return by_hand(update=loops.with_optimizer(sgd), before=before)()

    assert "The data changed the learning rate" in dpcalc.audit(build, **DECLARED).failure()


@pytest.mark.parametrize(
    ("noise", "is_fixed"), [(loops.from_private_generator, True), (loops.from_torch, False)]
)
def test_a_seed_that_build_fixes_is_reported(noise, is_fixed):
    result = dpcalc.audit(by_hand(noise=noise), **DECLARED)
    assert (result.passed, result.sigma_measured) == (True, pytest.approx(SIGMA, rel=0.05))
    assert any("fixes the seed" in note for note in result.notes) is is_fixed
