"""A model together with what it is trained for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from dpcalc.calibration.scores import Answers
from dpcalc.training.chains import Chain
from dpcalc.training.models import clone, evaluating, trainable
from dpcalc.training.objectives import Objective
from dpcalc.training.sampling import TakesTokens, chunks, even_chunks, padded, spaced

_SCORED_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Learner:
    model: nn.Module
    objective: Objective

    @cached_property
    def layers(self) -> dict[nn.Module, dict[str, nn.Parameter]]:
        """Each layer that has weights of its own that train, and those weights by name."""
        found: dict[nn.Module, dict[str, nn.Parameter]] = {}
        for layer in self.model.modules():
            for name, parameter in layer.named_parameters(recurse=False):
                if parameter.requires_grad:
                    found.setdefault(layer, {})[name] = parameter
        return found

    def chain_for(self, x: Tensor) -> Chain | None:
        """The model as a chain, if it is one and sees each of these examples as one row."""
        return self._chain if self._chain and (self._chain.flattens or x.ndim == 2) else None

    @cached_property
    def _chain(self) -> Chain | None:
        return Chain.of(self.model)

    @property
    def is_costly(self) -> bool:
        """Whether an example takes more time than the overhead of a whole step."""
        return isinstance(self.model, TakesTokens)

    def copy(self) -> "Learner":
        return replace(self, model=clone(self.model))

    def zeros(self) -> tuple[Tensor, list[Tensor]]:
        """One buffer with a row for each trial, and views of it that are laid out as the parameters are."""
        parameters = trainable(self.model)
        sizes = [parameter.numel() for parameter in parameters]
        flat = parameters[0].new_zeros(sum(sizes))
        return flat[None], [
            part.as_strided(parameter.shape, torch.empty_like(parameter).stride())
            for parameter, part in zip(parameters, torch.split(flat, sizes), strict=True)
        ]

    def chunks(self, x: Tensor, y: Tensor, most: int) -> Iterable[tuple[Tensor, Tensor]]:
        return even_chunks(x, y, most)

    def padded(self, x: Tensor) -> Tensor:
        return padded(x)

    def losses(self, x: Tensor, y: Tensor) -> Tensor:
        """One for each label. Any further examples are padding."""
        return self.objective.losses(self.model(x)[: len(y)], y)

    def answers(self, x: Tensor, y: Tensor, most: int | None = None) -> Answers:
        """On the examples, or on `most` of them at even steps, in evaluation mode."""
        chosen = spaced(len(x), most or len(x)).to(x.device)
        parts, places = [], []
        with evaluating(self.model):
            for block in torch.split(chosen, _SCORED_AT_ONCE):
                for examples, part in chunks(self.model, x.index_select(0, block), block, _SCORED_AT_ONCE):
                    parts.append(self.model(examples))
                    places.append(part)
            outputs, labels = torch.cat(parts).double(), y.index_select(0, chosen)
            if isinstance(self.model, TakesTokens):  # Its examples went through in order of length.
                outputs = outputs[torch.cat(places).argsort()]
            return Answers(
                losses=self.objective.losses(outputs, labels).cpu().numpy(),
                predictions=self.objective.predictions(outputs).contiguous().cpu().numpy(),
                labels=labels.cpu().numpy(),
            )
