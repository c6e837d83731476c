"""From what the user names to a checked model with seeded initial weights."""

import copy
import importlib.util
import math
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from dpcalc.errors import InputError
from dpcalc.training import architectures, layout, products
from dpcalc.training.calling import Called, logits_of
from dpcalc.training.data.records import Argument
from dpcalc.training.devices import CPU
from dpcalc.training.objectives import Objective
from dpcalc.training.streams import Streams

Factory = Callable[[], object]
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def initial_model(
    model: str | Factory,
    sample: Tensor,
    objective: Objective,
    *,
    hidden: Sequence[int],
    seed: int,
    arguments: tuple[Argument, ...] = (),
) -> nn.Module:
    """The model that every trial of one seed starts from, on the CPU. `sample` is a few examples."""
    with Streams(seed).as_default("weights", CPU):
        if isinstance(model, str) and model in architectures.NAMES:
            if arguments:
                raise InputError(f"`model` {model} takes one input, but the data has several. Give your own.")
            if not sample.is_floating_point():
                raise InputError(
                    f"`model` {model} takes real numbers, but the inputs are integers. Convert them."
                )
            built = architectures.build(model, sample.shape[1:], objective.outputs, hidden)
        else:
            built = _from_factory(_import_factory(model) if isinstance(model, str) else model)
        built = _fitted(Called(built, arguments) if arguments else built, sample, objective)
    if not trainable(built):
        raise InputError("`model` has no weight that trains. Leave requires_grad on for at least one layer.")
    products.use_in(built)
    layout.channels_last(built, lambda: predict(built, sample))
    _share_constants(built, sample)
    return built


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def share(parameter: nn.Parameter) -> None:
    """Let every clone use this frozen weight, which nothing may write to."""
    vars(parameter)["shared"] = True


def clone(model: nn.Module) -> nn.Module:
    # Weight normalisation keeps a computed tensor on the module, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    shared = {id(parameter): parameter for parameter in model.parameters() if "shared" in vars(parameter)}
    return copy.deepcopy(model, computed | shared)


def _share_constants(model: nn.Module, sample: Tensor) -> None:
    """Share the frozen weights, but for any that a forward pass changes, as it does a moving average."""
    if all(parameter.requires_grad or "shared" in vars(parameter) for parameter in model.parameters()):
        return
    tried = clone(model)
    # A model that cannot train fails in its first trial, which names the cause.
    with Streams().as_default("constants", CPU), torch.no_grad(), suppress(Exception):
        for parameter in trainable(tried):
            parameter.add_(0.01)
        tried(sample.clone())
        renormed = any(getattr(layer, "max_norm", None) for layer in model.modules())  # Only some rows.
        for before, after in zip(model.parameters(), tried.parameters(), strict=True):
            if not (before.requires_grad or renormed) and torch.equal(before, after):
                share(before)


def predict(model: nn.Module, x: Tensor) -> Tensor:
    """The outputs for a few examples, in evaluation mode."""
    with evaluating(model):
        outputs: Tensor = model(x.clone())
    return outputs


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Each layer's own mode is put back, so that a frozen batch norm stays frozen."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _import_factory(name: str) -> Factory:
    if ":" not in name:
        raise InputError(
            f"`model` must be one of {', '.join(architectures.NAMES)}, "
            f"or package.module:factory, not {name!r}."
        )
    try:
        return import_named(name)
    except Exception as error:
        raise InputError(
            f"`model` {name} could not be imported from {_folder(name)} ({type(error).__name__}: {error}). "
            "Name a function that returns a torch.nn.Module, as in package.module:factory."
        ) from error


def import_named(name: str) -> Factory:
    """What FILE.py:NAME or package.module:NAME stands for."""
    module, _, attribute = name.rpartition(":")
    folder = _folder(name)
    if str(folder) not in sys.path:  # A console script does not have it on its path.
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    is_file = module.endswith(".py")
    imported = (
        _import_file(Path(module).expanduser().resolve()) if is_file else importlib.import_module(module)
    )
    factory: Factory = attrgetter(attribute)(imported)
    return factory


def _folder(name: str) -> Path:
    module = name.rpartition(":")[0]
    return Path(module).expanduser().resolve().parent if module.endswith(".py") else Path.cwd()


def _import_file(file: Path) -> ModuleType:
    found = None if "." in file.stem else importlib.util.find_spec(file.stem)
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(file.stem)
    # Its name leads to another module or to none, so a worker gets its code and not its name.
    import cloudpickle  # type: ignore[import-untyped]

    spec = importlib.util.spec_from_file_location(f"model_{zlib.crc32(bytes(file))}", file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module


def _from_factory(factory: Factory) -> nn.Module:
    try:
        built = factory if isinstance(factory, nn.Module) else factory()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"`model` raised {type(error).__name__}: {error}. "
            "It must be a function that takes no arguments and returns a torch.nn.Module."
        ) from error
    if not isinstance(built, nn.Module):
        raise InputError(f"`model` must return a torch.nn.Module, not {type(built).__name__}.")
    if any(isinstance(module, torch.jit.ScriptModule) for module in built.modules()):
        raise InputError("`model` is in TorchScript, which hides its layers. Return the plain module.")
    # A factory may hand out layers that the user goes on using.
    model = clone(built).to(CPU, torch.float32)
    frozen = [module for module in model.modules() if model.training and not module.training]
    model.train()
    for module in frozen:
        module.training = False
    return model


def _fitted(model: nn.Module, sample: Tensor, objective: Objective) -> nn.Module:
    """The model, checked on the sample. That also gives lazy layers their shapes."""
    shape = tuple(sample.shape[1:])
    try:
        logits = predict(model, sample)
    except Exception as error:
        if isinstance(model, Called) and model.arguments:
            raise InputError(
                f"`model` failed on the data's {len(model.arguments)} inputs ({type(error).__name__}: "
                f"{error}). It gets those of a dict by keyword, and others by position."
            ) from error
        first = next(module for module in model.modules() if not list(module.children()))
        if isinstance(first, nn.Linear) and len(shape) > 1 and first.in_features == math.prod(shape):
            return _fitted(nn.Sequential(nn.Flatten(), model), sample, objective)
        raise InputError(
            f"`model` failed on examples of shape {shape} ({type(error).__name__}: {error}). "
            "It must take a batch of them and return one tensor of logits."
        ) from error
    if not isinstance(logits, Tensor):
        if isinstance(logits_of(logits), Tensor):
            return _fitted(Called(model), sample, objective)
        raise InputError(
            f"`model` returns a {type(logits).__name__}, not a tensor. Have its forward return the logits "
            'alone, or under the name "logits" in a dict or an object.'
        )
    objective.check_outputs(tuple(logits.shape), len(sample))
    # A batch norm without running statistics cannot take one example, and is never given one.
    if not any(getattr(layer, "running_mean", True) is None for layer in model.modules()):
        _fit_one_example(model, sample[:1], logits.shape[1:])
    return model


def _fit_one_example(model: nn.Module, example: Tensor, expected: torch.Size) -> None:
    """A Poisson batch can have one example, where `squeeze()` also drops the axis of the batch."""
    try:
        shape = tuple(predict(model, example).shape)
    except Exception as error:
        raise _lone_example_error(f"fails ({type(error).__name__}: {error})") from error
    if shape == expected:
        model.register_forward_hook(partial(_with_batch_axis, len(expected)))
    elif shape != (1, *expected):
        raise _lone_example_error(f"returns shape {shape}")


def _with_batch_axis(axes: int, _: nn.Module, __: object, logits: Tensor) -> Tensor:
    return logits[None] if logits.ndim == axes else logits


def _lone_example_error(outcome: str) -> InputError:
    return InputError(
        f"On a batch of one example, which Poisson sampling can draw, `model` {outcome}. "
        "If it calls squeeze(), name the axis, as in squeeze(-1), or use flatten(1)."
    )
