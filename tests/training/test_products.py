import copy

import pytest
import torch
from torch import nn

from dpcalc.training import products


def test_a_batched_product_has_full_precision_and_leaves_torchs_setting_alone():
    left, right = torch.randn(40, 60, 150).mT, torch.randn(40, 60, 30)
    exact = torch.bmm(left.double(), right.double()).float()
    torch.testing.assert_close(products.batched_product(left, right), exact, rtol=1e-5, atol=1e-4)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (7, 1), (7, 3), (30, 2), (30, 64), (101, 10)])
def test_a_members_product_has_the_same_bits_alone(inputs, outputs):
    x, weight, back = torch.randn(5, 96, inputs), torch.randn(5, outputs, inputs), torch.randn(5, 96, outputs)
    for left, right in [(x, weight.mT), (back, weight), (back.mT, x)]:
        found = products.stacked_product(left, right)
        torch.testing.assert_close(found, left @ right, rtol=1e-4, atol=1e-4)
        assert torch.equal(found[1:2], products.stacked_product(left[1:2], right[1:2]))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "reduce", [torch.sum, lambda out: out.T.tanh().sum(), lambda out: out.relu_()[::2].sum()]
)
def test_linear_equals_torchs_in_both_directions(bias, reduce):
    torch.manual_seed(0)
    plain = nn.Linear(300, 200, bias=bias)
    ours = copy.deepcopy(plain)
    ours.__class__ = products.Linear
    x = torch.randn(600, 101, requires_grad=True)
    results = []
    for layer in (plain, ours):
        out = layer(x[::2].T)
        results.append([out, *torch.autograd.grad(reduce(out), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4, check_stride=False)


@pytest.mark.parametrize("positions", [1, 3])
def test_a_wide_stack_skips_only_padding(positions):
    lengths, x, weight = [0, 1, 41, 96], torch.randn(4, 96, positions, 200), torch.randn(4, 160, 200)
    drawn = (torch.arange(96) < torch.tensor(lengths)[:, None]).float()
    back, total = torch.randn(4, 96, positions, 160) * drawn[..., None, None], torch.ones_like(weight)
    with products.skipping_padding(drawn):
        found = products.StackedAffine.apply(x.flatten(0, 1), weight, None).view(back.shape)
        products.add_stacked_product(total, back.flatten(1, 2), x.flatten(1, 2))
    for place, length in enumerate(lengths):
        exact = x[place, :length] @ weight[place].T
        torch.testing.assert_close(found[place, :length], exact, rtol=1e-4, atol=1e-3)
    assert found.norm(dim=-1).min() > 0
    torch.testing.assert_close(total, 1 + back.flatten(1, 2).mT @ x.flatten(1, 2), rtol=1e-4, atol=1e-3)
