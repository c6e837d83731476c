"""Follows an Opacus optimiser as it clips and adds noise, to learn what each update really is."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from opacus.optimizers import AdaClipDPOptimizer, DPOptimizer, DPOptimizerFastGradientClipping
from opacus.optimizers.ddp_perlayeroptimizer import DistributedPerLayerOptimizer

from dpcalc.auditing.rehearsal import IS_REHEARSAL
from dpcalc.errors import InputError
from dpcalc.integrations.opacus.batches import Epoch, FreshIterators, use_batch
from dpcalc.integrations.opacus.layers import (
    ghost_fault,
    losses_being_clipped,
    take_mixed_batches,
    watch_layers,
)
from dpcalc.integrations.opacus.sampler import Draws, discard_sum
from dpcalc.integrations.opacus.streams import Streams

_MECHANISM = ("pre_step", "clip_and_accumulate", "accumulate", "add_noise", "scale_grad")
_FLOAT32_ROUNDING = 2**-22
_ADAPTIVE = (
    "Opacus's adaptive clipping divides its noisy count by the batch's true size, which no noise hides, so "
    "no epsilon is proven for it. Use a fixed clip norm, or a schedule from opacus.schedulers."
)
_SEVERAL_BATCHES = (
    "This update adds up several batches or backward passes, which can hold a record more than once. Split "
    "one large batch with Opacus's BatchMemoryManager instead."
)


class OptimizerWatch:
    """Calls `record` for each update, or raises before the update has its noise.

    It wraps the optimiser's methods. The step hook comes too late, misses skipped steps and can be replaced.
    """

    def __init__(
        self,
        optimizer: Any,
        module: Any,
        *,
        own: Draws,
        samplers: list[Draws],
        streams: Streams | None,
        record: Callable[[float, float, Epoch], None],
    ) -> None:
        self._optimizer, self._module = optimizer, module
        self._own, self._samplers, self._streams, self._record = own, samplers, streams, record
        self._is_ghost = isinstance(optimizer, DPOptimizerFastGradientClipping)
        self._is_distributed = is_distributed(optimizer)
        self._records: int | None = None
        """How many clipped gradients the sum holds, or None if there is no sum."""
        self._clip_norm = 0.0
        """The largest norm to which any of them was clipped."""
        self._ghost_clip_norm = 0.0
        self._layers = watch_layers(module, is_ghost=self._is_ghost)
        self._clipped_layer_norms: list[object] | None = None
        """The layers' norms when ghost clipping last used them."""
        self._ghost_fault: str | None = None
        self._fresh_iterators = FreshIterators()
        self._divisors: dict[float, float] = {}

        summing = "accumulate" if self._is_ghost else "clip_and_accumulate"
        self._opacus_sum, self._opacus_noise = getattr(optimizer, summing), optimizer.add_noise
        self._opacus_zero_grad = optimizer.zero_grad
        setattr(optimizer, summing, self._sum)
        optimizer.add_noise, optimizer.zero_grad = self._add_noise, self._zero_grad
        optimizer.original_optimizer.register_step_pre_hook(self._require_noise)

    def _zero_grad(self, set_to_none: bool = False) -> None:
        self._opacus_zero_grad(set_to_none)
        if not self._optimizer._is_last_step_skipped:
            self._records, self._clip_norm = None, 0.0
        # Ghost clipping calls zero_grad just before it clips, and clips to the module's norm.
        if self._is_ghost and (losses := losses_being_clipped()) is not None:
            self._ghost_clip_norm = float(self._module.max_grad_norm)
            self._clipped_layer_norms = self._layer_norms()
            self._ghost_fault = ghost_fault(losses, self._module, self._optimizer.params)
        else:
            take_mixed_batches(self._layers)

    def _sum(self) -> None:
        if take_mixed_batches(self._layers):
            self._refuse(_SEVERAL_BATCHES)
        records, clip_norm = self._ghost_clipped() if self._is_ghost else self._to_be_clipped()
        self._records = (self._records or 0) + records
        self._clip_norm = max(self._clip_norm, clip_norm)
        self._opacus_sum()

    def _to_be_clipped(self) -> tuple[int, float]:
        optimizer = self._optimizer
        samples = [parameter.grad_sample for parameter in optimizer.params]
        if any(isinstance(sample, list) for sample in samples):
            self._refuse(_SEVERAL_BATCHES)
        by_layer = getattr(optimizer, "max_grad_norms", None)
        clip_norm = float(optimizer.max_grad_norm) if by_layer is None else math.hypot(*by_layer)
        # Opacus explains a missing sample itself.
        return max((sample.shape[0] for sample in samples if sample is not None), default=0), clip_norm

    def _ghost_clipped(self) -> tuple[int, float]:
        if hasattr(self._optimizer, "_adjusted_noise_multiplier"):
            self._refuse(_ADAPTIVE)
        if (
            self._clipped_layer_norms is None
            or not self._has_fresh_ghost_norms()
            or self._has_unclipped_pass()
        ):
            self._refuse(
                "These gradients were not clipped. With ghost clipping, make one backward pass for each "
                "step, on the loss of the criterion that make_private returned."
            )
        if self._ghost_fault:
            self._refuse(self._ghost_fault)
        norms = self._module.per_sample_gradient_norms
        norms.dpcalc_summed = True
        return norms.shape[0], self._ghost_clip_norm

    def _layer_norms(self) -> list[object]:
        norms = [getattr(parameter, "_norm_sample", None) for parameter in self._optimizer.params]
        # Under FSDP the layers hold them.
        norms += [norm for layer in self._layers for norm in vars(layer).get("norm_sample", ())]
        return [norm for norm in norms if norm is not None]

    def _has_unclipped_pass(self) -> bool:
        """Any other backward pass than ghost clipping's own replaces its layers' norms."""
        return not set(map(id, self._layer_norms())) <= set(map(id, self._clipped_layer_norms or ()))

    def _has_fresh_ghost_norms(self) -> bool:
        norms = self._module._per_sample_gradient_norms
        return norms is not None and not hasattr(norms, "dpcalc_summed")

    def _add_noise(self) -> None:
        optimizer = self._optimizer
        if self._records is None:
            self._refuse("There are no clipped gradients to add noise to. Call optimizer.step().")
        # Where two loaders have a batch of this size waiting, the last one gives it up.
        own_last = sorted(self._samplers, key=lambda draws: draws is self._own)
        epochs = (draws.epochs for draws in own_last if draws.is_sharded or not self._is_distributed)
        try:
            if not IS_REHEARSAL.get():
                epoch, q = use_batch(epochs, self._records, self._fresh_iterators)
                self._require_fixed_divisor(q)
                if self._is_distributed and epoch.shared_draw is not None:
                    self._require_same_on_all_ranks(epoch.shared_draw)
                self._record(self._sigma(), q, epoch)
        except InputError:
            discard_sum(optimizer)
            raise
        self._records, self._clip_norm = None, 0.0

        source = optimizer.generator
        devices = {parameter.device for parameter in optimizer.params}
        # Opacus takes one generator, which can serve only one device.
        if self._streams and len(devices) == 1:
            optimizer.generator = self._streams.for_noise(source, devices.pop())
        try:
            self._opacus_noise()
        finally:
            optimizer.generator = source

    def _sigma(self) -> float:
        """The noise over the norm really clipped to. A clip scheduler may change only the noise."""
        sigma, noise_scale = float(self._optimizer.noise_multiplier), float(self._optimizer.max_grad_norm)
        if not self._clip_norm or math.isclose(noise_scale, self._clip_norm, rel_tol=_FLOAT32_ROUNDING):
            return sigma
        return sigma * noise_scale / self._clip_norm

    def _require_fixed_divisor(self, q: float) -> None:
        divisor = self._optimizer.expected_batch_size
        if self._optimizer.loss_reduction == "mean" and self._divisors.setdefault(q, divisor) != divisor:
            raise InputError(
                "The optimiser's expected_batch_size changed while the sampling rate did not. A divisor that "
                "follows the batch reveals its size, so leave it fixed."
            )

    def _require_same_on_all_ranks(self, draw: int) -> None:
        ends = torch.tensor([draw, -draw], device=self._optimizer.params[0].device)
        torch.distributed.all_reduce(ends, torch.distributed.ReduceOp.MAX)
        if ends.sum():
            raise InputError(
                "The ranks cut different batches, so an update can hold a record twice. Give their "
                "TruncatedPoisson the same `seed`, and iterate it equally often on each."
            )

    def _require_noise(self, *_: object) -> None:
        """Runs before each step of the optimiser that Opacus wraps."""
        if self._is_ghost:
            is_raw = self._has_fresh_ghost_norms() or self._has_unclipped_pass()
        else:
            samples = (getattr(parameter, "grad_sample", None) for parameter in self._optimizer.params)
            is_raw = any(sample is not None and not hasattr(sample, "_processed") for sample in samples)
        if is_raw:
            self._refuse(
                "This update has no noise. Step the optimiser that make_private returned, not the one that "
                "you passed in."
            )

    def _refuse(self, message: str) -> NoReturn:
        # A loop that catches the error must not carry these gradients into its next update.
        discard_sum(self._optimizer)
        raise InputError(message)


def is_distributed(optimizer: object) -> bool:
    return getattr(optimizer, "world_size", 1) > 1


def require_known(optimizer: object, module: object) -> None:
    """Refuse an optimiser whose updates a watch cannot follow."""
    if isinstance(optimizer, AdaClipDPOptimizer):
        raise InputError(_ADAPTIVE)
    if "add_noise" in vars(optimizer):
        raise InputError("This optimiser is watched already, or its add_noise was replaced. Make a new one.")
    methods = (getattr(optimizer, name) for name in _MECHANISM if hasattr(optimizer, name))
    if (
        not isinstance(optimizer, DPOptimizer)
        or isinstance(optimizer, DistributedPerLayerOptimizer)
        or not all(method.__module__.startswith("opacus.") for method in methods)
    ):
        raise InputError(
            f"dpcalc cannot follow how {type(optimizer).__name__} clips and adds noise. Use an optimiser "
            "that make_private makes, or record each update yourself in a dpcalc.Accountant."
        )
    if isinstance(optimizer, DPOptimizerFastGradientClipping) and not hasattr(module, "get_clipping_coef"):
        raise InputError(
            "Ghost clipping happens in the module. Give the one that Opacus wrapped as `module`."
        )
