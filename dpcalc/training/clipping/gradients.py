"""Ways to hold one parameter's gradient for each example of a batch.

`add_to` adds the scaled gradients to a total. For a stack, its `scales` are (members, rows), and the total
has the members first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from dpcalc.training.products import add_product, add_stacked_product, batched_product, stacked_product

# Writing a dense value and reading it twice takes as long as about this many multiplications.
_COST_OF_A_VALUE = 12

_norm: Callable[..., Tensor] = torch.linalg.vector_norm


@dataclass(frozen=True, kw_only=True)
class Dense:
    """The gradients themselves, examples first."""

    values: Tensor

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def dense(self) -> Tensor:
        return self.values

    def norms(self) -> Tensor:
        return self._norms

    def add_to(self, total: Tensor, scales: Tensor) -> None:
        rows, order = self._rows
        if scales.ndim == 2:
            target = total.permute(0, *(axis + 1 for axis in order))
            target.add_(stacked_product(scales[:, None], rows.reshape(*scales.shape, -1)).view(target.shape))
            return
        if total.ndim == 1:
            total.addmv_(rows.T, scales)
            return
        target = total.permute(order)
        if target.is_contiguous():
            target.view(-1).addmv_(rows.T, scales)
        else:
            target.add_((scales @ rows).view(target.shape))

    @cached_property
    def _norms(self) -> Tensor:
        return _norm(self._rows[0], dim=1)

    @cached_property
    def _rows(self) -> tuple[Tensor, list[int]]:
        """One row an example, without a copy, and the order of the parameter's axes along a row."""
        if self.values.ndim == 2:
            return self.values, [0]
        order = sorted(range(self.values.ndim - 1), key=lambda axis: -self.values.stride(axis + 1))
        return self.values.permute(0, *(axis + 1 for axis in order)).reshape(len(self.values), -1), order


@dataclass(frozen=True, kw_only=True)
class Factored:
    """The gradient of a linear map, as a sum over positions of output gradient times input."""

    inputs: Tensor
    """(examples, positions, inputs)"""
    outputs: Tensor
    """(examples, positions, outputs)"""
    shape: torch.Size
    bias: Dense | None = None
    """The gradient of the layer's bias. At one position it is the outputs, and so has their norms."""

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes

    def cheapest(self) -> "Gradients":
        """Itself, or the dense form where the positions' Gram matrices would cost more."""
        _, positions, inputs = self.inputs.shape
        outputs = self.outputs.shape[2]
        small = positions == 1 or positions**2 * (inputs + outputs) < _COST_OF_A_VALUE * inputs * outputs
        return self if small else Dense(values=self.dense())

    def dense(self) -> Tensor:
        product = batched_product(self.outputs.mT, self.inputs)
        return product.view(-1, self.shape[0], *self.shape[2:], self.shape[1]).movedim(-1, 2)

    def norms(self) -> Tensor:
        if self.inputs.shape[1] == 1:
            return _norm(self.inputs, dim=(1, 2)).mul_(
                self.bias.norms() if self.bias else _norm(self.outputs, dim=(1, 2))
            )
        grams = batched_product(self.inputs, self.inputs.mT).mul_(
            batched_product(self.outputs, self.outputs.mT)
        )
        return grams.sum(dim=(1, 2)).clamp_(min=0).sqrt_()

    def add_to(self, total: Tensor, scales: Tensor) -> None:
        inputs, outputs = self.inputs, self.outputs
        if inputs.shape[2] < outputs.shape[2]:
            inputs = inputs * scales.view(-1, 1, 1)
        else:
            outputs = outputs * scales.view(-1, 1, 1)
        if scales.ndim == 2:
            left, right = (each.reshape(len(scales), -1, each.shape[2]) for each in (outputs, inputs))
            add_stacked_product(total.movedim(2, -1), left, right)
            return
        left, right = outputs.flatten(0, 1).T, inputs.flatten(0, 1)
        target = total.movedim(1, -1)  # Patches have their channels last.
        if target.is_contiguous():
            add_product(target.view(len(target), -1), left, right.T)
        else:
            target.add_((left @ right).view(target.shape))


@dataclass(frozen=True, kw_only=True)
class Lookups:
    """The gradient of an embedding: each position adds its values to the row that it looked up."""

    rows: Tensor
    """(examples, positions)"""
    values: Tensor
    """(examples, positions, width)"""
    shape: torch.Size
    tied: Factored | None = None
    """That of a linear layer with the same weight, as a language model's last layer often is."""

    @property
    def nbytes(self) -> int:
        return 2 * self.values.nbytes + (self.tied.nbytes if self.tied else 0)

    def dense(self) -> Tensor:
        dense = self.values.new_zeros(len(self.rows), *self.shape)
        _add_rows(dense.flatten(0, 1), self._own_rows, self.values)
        return dense + self.tied.dense() if self.tied else dense

    def norms(self) -> Tensor:
        # Lookups of one row add up at the first of them in sorted order, so no shape depends on the data.
        rows = self._own_rows.contiguous()
        places = torch.searchsorted(rows.flatten().sort().values, rows)
        sums = self.values.new_zeros(rows.numel(), self.shape[1])
        _add_rows(sums, places, self.values)
        # The gradient's inner product with itself, position by position.
        squares = (sums[places] * self.values).sum(dim=(1, 2))
        if self.tied:
            inputs, outputs = self.tied.inputs, self.tied.outputs
            at_rows = outputs.gather(2, self.rows[:, None].expand(-1, outputs.shape[1], -1))
            between = (at_rows * batched_product(inputs, self.values.mT)).sum(dim=(1, 2))
            squares += 2 * between + self.tied.norms() ** 2
        return squares.clamp_(min=0).sqrt_()

    def add_to(self, total: Tensor, scales: Tensor) -> None:
        _add_rows(total, self.rows, self.values * scales[:, None, None])
        if self.tied:
            self.tied.add_to(total, scales)

    @property
    def _own_rows(self) -> Tensor:
        """Numbered as if each example had a table of its own."""
        return self.rows + self.shape[0] * torch.arange(len(self.rows), device=self.rows.device)[:, None]


def _add_rows(total: Tensor, rows: Tensor, values: Tensor) -> None:
    # On a GPU, index_add_ would sum in another order each time.
    total.index_put_((rows,), values, accumulate=True)


Gradients = Dense | Factored | Lookups
ByParameter = dict[nn.Parameter, Gradients]


def summed(uses: list[Gradients]) -> Gradients:
    """The gradient of a parameter from those of its uses. They add before any norm is taken."""
    factored = [use for use in uses if isinstance(use, Factored)]
    lookups = [use for use in uses if isinstance(use, Lookups)]
    if len(factored) + len(lookups) < len(uses):
        return Dense(values=sum((use.dense() for use in uses[1:]), uses[0].dense()))
    if not lookups:
        return _joined(factored).cheapest()
    return Lookups(
        rows=torch.cat([use.rows for use in lookups], dim=1),
        values=torch.cat([use.values for use in lookups], dim=1),
        shape=lookups[0].shape,
        tied=_joined(factored) if factored else None,
    )


def _joined(uses: list[Factored]) -> Factored:
    if len(uses) == 1:
        return uses[0]
    return Factored(
        inputs=torch.cat([use.inputs for use in uses], dim=1),
        outputs=torch.cat([use.outputs for use in uses], dim=1),
        shape=uses[0].shape,
    )
