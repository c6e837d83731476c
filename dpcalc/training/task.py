"""What all the trials of a sweep share: the data, the initial models and the device."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from dpcalc.calibration.settings import Settings
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Trial
from dpcalc.errors import InputError
from dpcalc.training import feature_maps, models, pca
from dpcalc.training.clipping.probe import refuse_mixing
from dpcalc.training.data import Data, Split
from dpcalc.training.data.inputs import Fit, fit_inputs
from dpcalc.training.devices import choose_device
from dpcalc.training.fingerprints import fingerprint
from dpcalc.training.learner import Learner
from dpcalc.training.mechanisms import noise_sites
from dpcalc.training.objectives import NextToken, Objective, objective_for
from dpcalc.training.own_loss import Loss, OwnLoss
from dpcalc.training.partition import Share, deal, part, person_among
from dpcalc.training.sampling import TOKENS_TRIED, a_few
from dpcalc.training.stack import Stack
from dpcalc.training.stacking import Footprint, in_stacks, likeness
from dpcalc.training.streams import Streams

_LARGEST_GRAM = 10_000
_STACKS_IN_A_ROUND = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """It pickles, so it can be sent once to wherever trials run."""

    data: Data
    models: Mapping[int, nn.Module]
    """The initial model of each seed. Trials train copies."""
    objective: Objective
    device: torch.device
    feature_image: Tensor | None
    shares: tuple[Share, ...] = ()
    """In a federation, what each client holds."""
    footprint: Footprint | None = None
    """Set where the model can be stacked."""

    def __getstate__(self) -> dict[str, object]:
        """A worker puts the data on its own GPU."""
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def learner(self, trial: Trial) -> Learner:
        return Learner(models.clone(self.models[trial.seed]).to(self.device), self.objective.on(self.device))

    def stack(self, trials: Sequence[Trial]) -> tuple[Learner, list[Learner]]:
        """What trains them all, and each one's own model. The form does not depend on how many they are."""
        members = list(map(self.learner, trials))
        return Stack.of(members) if self.room(trials[0]) else members[0], members

    def stacks(self, trials: Sequence[Trial], workers: int = 1) -> list[Sequence[Trial]]:
        def room(trial: Trial) -> int:
            # A round's replies are all held at once, so a large federation takes fewer trials along.
            clients = trial.rounds.per_round if trial.rounds else 1
            return self.room(trial) // math.ceil(clients / _STACKS_IN_A_ROUND)

        return in_stacks(trials, likeness, room, workers)

    def room(self, trial: Trial) -> int:
        """How many such trials a stack takes, or 0."""
        return self.footprint.room(trial, self.device) if self.footprint else 0

    def splits(self, trial: Trial) -> tuple[Split, ...]:
        """Training, validation and test examples on the device, projected if the trial has a PCA."""
        training, val, test = self._on_device
        if trial.client is not None:
            share = self.shares[trial.client]
            training, val = part(training, share.train), val if share.val is None else part(val, share.val)
        if trial.pca is None:
            return training, val, test
        gram = self._gram if trial.client is None else pca.gram_matrix(training.x)
        # Each client adds its own noise to its own matrix, so their sum has that of all the clients.
        sigma = trial.pca_sigma * math.sqrt(trial.rounds.clients if trial.rounds else 1)
        basis = pca.components(pca.with_noise(gram, sigma, Streams(trial.identity())), trial.pca)
        basis = basis.to(self.device)
        return tuple(replace(split, x=split.x.flatten(1) @ basis) for split in (training, val, test))

    @cached_property
    def _on_device(self) -> tuple[Split, ...]:
        splits = (self.data.train, self.data.val, self.data.test)
        return tuple(replace(split, x=split.x.to(self.device), y=split.y.to(self.device)) for split in splits)

    @cached_property
    def _gram(self) -> Tensor:
        return pca.gram_matrix(self.data.train.x)


def fit_for(settings: Settings) -> Fit:
    """How examples become the model's inputs. transformers takes seconds to import, so only on demand."""
    if settings.backbone:
        from dpcalc.training.pretrained.backbone import fit_features

        return partial(fit_features, settings)
    if settings.fine_tunes:
        from dpcalc.training.pretrained.tuning import fit_tokens

        return partial(fit_tokens, str(settings.model))
    return fit_inputs


def prepare(data: Data, settings: Settings, loss: Loss | None = None) -> tuple[Task, Subject]:
    """Under `repeatable`, build the models, and refuse at once what they or the data cannot do."""
    # A cluster's head often has no GPU. Only a federation's server would need one here.
    elsewhere = settings.ray_address and settings.device == "cuda" and not settings.federation
    here = choose_device("auto" if elsewhere else settings.device)
    device = torch.device("cuda", 0) if elsewhere else here
    sample, objective = _sample(data, settings), objective_for(data)
    _check_task(data, settings, loss)
    if loss is not None:
        objective = OwnLoss(objective, loss)
    objective.choose_metric(settings.metric, data.train.y)
    factory = model = settings.model or _usual_model(data, settings)
    if settings.fine_tunes:
        from dpcalc.training.pretrained.tuning import PretrainedFactory

        factory = PretrainedFactory(str(model), objective, settings.lora)
    initial = {
        seed: models.initial_model(
            factory, sample, objective, hidden=settings.hidden or (128,), seed=seed, arguments=data.arguments
        )
        for seed in settings.each_seed
    }
    first = initial[settings.seed]
    if settings.is_private:
        refuse_mixing(first, sample)
    image = _feature_image(first, sample, settings)
    shared = hashlib.sha256(b"" if image is None else image.numpy().tobytes()).hexdigest()
    scoring = "" if objective.metric == "accuracy" else f" {objective.metric}"
    if settings.class_weight:
        objective.balance(data.train.y)
        scoring += " balanced"
    if isinstance(objective, OwnLoss):
        outputs = models.predict(first, sample)
        objective.check(outputs, data.train.y)
        scoring += f" {objective.digest(outputs, data.train.y)}"
    fingerprints = {
        seed: f"{data.fingerprint} {fingerprint(built, objective, sample)} {shared} {device.type}{scoring}"
        for seed, built in initial.items()
    }
    shares = deal(data, settings.federation, settings.seed) if settings.federation else ()
    learners = [Learner(built, objective) for built in initial.values()]
    footprint = Footprint.of(learners, sample, data.train.y, device)
    task = Task(
        data=data,
        models=initial,
        objective=objective,
        device=device,
        feature_image=image,
        shares=shares,
        footprint=footprint,
    )
    trivial = _trivial_score(Learner(first, objective), data.val, here)
    untuned = (
        [f"Before any training, the model's validation loss is {trivial:.3f}."]
        if isinstance(objective, NextToken)
        else []
    )
    return task, Subject(
        task=objective.task,
        metric=objective.metric,
        label=data.label,
        model=model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__),
        parameters=sum(parameter.numel() for parameter in models.trainable(first)),
        device=str(device),
        classes=data.classes,
        rare_classes=data.rare_classes,
        holders={share.name: len(share.train) for share in shares} or {"": len(data.train)},
        val_size=len(data.val),
        test_size=len(data.test),
        unit=data.unit,
        examples_per_row=data.examples_per_row,
        person=person_among(shares, data),
        trivial_score=trivial,
        slices=data.slices,
        feature_image=None if image is None else feature_maps.as_grid(image.mean(dim=0)),
        fingerprints=fingerprints,
        notes=(*data.notes, *untuned, *data.quoting_notes, *_check_noise_sites(first, settings)),
        quoting_notes=data.quoting_notes,
    )


def _check_task(data: Data, settings: Settings, loss: object) -> None:
    if loss is not None and not callable(loss):
        raise InputError(
            "`loss` must be a function of (outputs, labels) that returns a value for each example."
        )
    if loss is not None and "labels" in settings.mechanism and data.task != "regression":
        raise InputError(
            "`mechanism` labels turns classes into shares, which `loss` does not take. Leave one out."
        )
    if loss is not None and data.task == "next-token":
        raise InputError("`task` next-token has its own loss. Leave `loss` out.")
    if settings.federation and settings.federation.stop_at_accuracy and data.task != "classification":
        raise InputError("Only classification has an accuracy. Leave `stop_at_accuracy` out.")


def _usual_model(data: Data, settings: Settings) -> str:
    if settings.backbone and not settings.hidden:
        return "logistic"
    return "cnn1d" if data.kind == "window" and not (settings.hidden or settings.pca) else "mlp"


def _trivial_score(learner: Learner, val: Split, device: torch.device) -> float | None:
    """What is to be had without the data. A language model is of use as it comes."""
    if not isinstance(learner.objective, NextToken):
        return learner.objective.trivial_score(val.y)
    learner = learner.copy()
    learner.model.to(device)
    return learner.answers(val.x.to(device), val.y.to(device)).loss


def _sample(data: Data, settings: Settings) -> Tensor:
    """A few training examples, in the shape that the model will see."""
    sample = a_few(data.train.x)
    if settings.fine_tunes:
        sample = sample[:, :TOKENS_TRIED]
    if (data.arguments or not sample.is_floating_point()) and (settings.pca or "input" in settings.mechanism):
        option = "`pca`" if settings.pca else "`mechanism` input"
        found = "several" if data.arguments else "integers"
        raise InputError(
            f"{option} needs one array of real numbers, but the inputs are {found}. Leave it out."
        )
    if settings.pca is None:
        return sample
    features = sample[0].numel()
    if features > _LARGEST_GRAM:
        raise InputError(f"`pca` takes at most {_LARGEST_GRAM:,} features, not {features:,}. Leave it out.")
    if settings.pca > features:
        raise InputError(f"`pca` {settings.pca} is above the data's {features} features. Lower it.")
    return sample.flatten(1)[:, : settings.pca].contiguous()


def _feature_image(model: nn.Module, sample: Tensor, settings: Settings) -> Tensor | None:
    if sample.ndim != 4 or not sample.is_floating_point() or feature_maps.first_convolution(model) is None:
        if settings.feature_image is not None:
            raise InputError(
                "`feature_image` needs images, and a `model` that starts with a 2-D convolution."
            )
        return None
    if settings.feature_image is None:
        return feature_maps.synthetic_image(sample.shape[1:])
    return feature_maps.read_image(settings.feature_image, sample.shape[1:])


def _check_noise_sites(model: nn.Module, settings: Settings) -> tuple[str, ...]:
    if "hidden" not in settings.mechanism:
        return ()
    sites = noise_sites(model)
    if not sites:
        raise InputError("`mechanism` hidden needs a `model` with a linear layer or a convolution.")
    if {"input", "hidden"} <= set(settings.mechanism) and (settings.noise_layers or len(sites)) == 1:
        return (
            "There is one noise layer, ahead of the model's first layer, so hidden and input add the same "
            "kind of noise here. They part in a deeper model.",
        )
    return ()
