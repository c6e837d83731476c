"""A release of torch that drops a private part costs only speed, and these tests tell."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from dpcalc.training import products, torch_internals


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="oneDNN stands in only for MKL")
@pytest.mark.parametrize("present", [True, False])
def test_a_large_product_runs_on_onednn_and_is_right_without_it(monkeypatch, present):
    kernel = Mock(wraps=torch_internals._onednn_linear)
    monkeypatch.setattr(torch_internals, "_onednn_linear", kernel)
    if not present:
        monkeypatch.setattr(products, "_HAS_ONEDNN", False)
    left, right = torch.randn(200, 300), torch.randn(100, 300)
    torch.testing.assert_close(products.product(left, right), left @ right.T, rtol=1e-4, atol=1e-3)
    assert kernel.call_count == present


def test_torch_tells_a_view_and_otherwise_anything_may_be_one():
    tensor = torch.zeros(2)
    assert not torch_internals.may_be_view(tensor)
    assert torch_internals.may_be_view(tensor[:1])
    assert torch_internals.may_be_view(SimpleNamespace())


def test_torch_tells_of_amx_and_otherwise_it_may_be_there(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_amx_tile_supported")
    assert torch_internals.may_have_amx()
