"""The private parts of torch that earn their speed. Where one is missing, its caller takes a slower way."""

from typing import Any

import torch
from torch import Tensor, nn

_onednn_linear: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def has_onednn_linear() -> bool:
    return _onednn_linear is not None


def onednn_linear(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = _onednn_linear(left, right, bias, "none", [], "")
    return result


def onednn_takes_bfloat16() -> bool:
    """Without AVX-512 it does not, and torch's own products stay with MKL."""
    return bool(getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)())


def may_have_amx() -> bool:
    """Whether the processor may have the tiles with which oneDNN rounds to bfloat16."""
    return bool(getattr(torch.cpu, "_is_amx_tile_supported", lambda: True)())


def may_be_view(tensor: Tensor) -> bool:
    return getattr(tensor, "_base", tensor) is not None


def is_patched(layer: nn.Module) -> bool:
    """Whether calling it runs more than its class does: a `forward` of its own, or any hook."""
    settings = vars(layer) | vars(nn.modules.module)
    return "forward" in vars(layer) or any(
        hooks for name, hooks in settings.items() if name.endswith("_hooks")
    )


def under_torch_func() -> bool:
    return bool(getattr(torch._C, "_are_functorch_transforms_active", lambda: True)())
