"""Frozen features, and Hugging Face's data sets."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import dpcalc
from dpcalc.calibration.settings import Settings
from dpcalc.errors import InputError
from dpcalc.training.data import load
from dpcalc.training.task import fit_for

LABELS = np.arange(60) % 2
PIXELS = (
    np.random.default_rng(0).integers(100, size=(60, 12, 10, 3)) + 100 * LABELS[:, None, None, None]
).astype(np.uint8)


def features(data, backbone, **options):
    return load(data, fit=fit_for(Settings(backbone=backbone, device="cpu")), unscaled=True, **options)


def assert_rows_among(found, expected):
    distances, places = torch.cdist(found.double(), expected.double()).min(dim=1)
    assert distances.max() < 1e-3
    return places


def test_a_texts_features_are_the_mean_state_of_its_own_tokens(tiny, reviews):
    folder, reviews = tiny["bert"][3:], reviews[:60]
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    with torch.no_grad():
        each = [model(**tokenizer(text, return_tensors="pt"))[0].mean(dim=1) for text in reviews.review]
    data = features(reviews, tiny["bert"], text="review")
    for split in (data.train, data.test):
        places = assert_rows_among(split.x, torch.cat(each))
        assert list(reviews.label[places.tolist()]) == [data.classes[code] for code in split.y]


@pytest.mark.parametrize("form", ["bytes", "floats", "folder", "dataset"])
def test_an_images_features_are_its_class_token_in_every_form(tiny, tmp_path, form):
    folder, images = tiny["vit"][3:], list(map(Image.fromarray, PIXELS))
    pixels = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(
        images, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder)(**pixels).last_hidden_state[:, 0]
    for place, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        image.save(tmp_path / str(label) / f"{place}.png")
    data = {
        "bytes": (PIXELS, LABELS),
        "floats": (PIXELS / 255, LABELS),
        "folder": tmp_path,
        "dataset": datasets.Dataset.from_dict({"image": images, "label": LABELS}),
    }[form]
    split = features(data, tiny["vit"]).train
    assert LABELS[assert_rows_among(split.x, expected)].tolist() == split.y.tolist()


def test_a_sweep_runs_the_encoder_once_on_each_example(tiny, monkeypatch):
    seen, usual = [], transformers.ViTModel.forward

    def counted(model, pixel_values):
        seen.append(len(pixel_values))
        return usual(model, pixel_values)

    monkeypatch.setattr(transformers.ViTModel, "forward", counted)
    result = dpcalc.calibrate(
        (PIXELS, LABELS), backbone=tiny["vit"], sigmas=[0.5, 1], seeds=2, epochs=5, jobs=1
    )
    assert sum(seen) == len(PIXELS)
    assert (result.model, result.parameters) == ("logistic", 2 * 17)
    assert result.rows[0].test_score == 1


def test_what_a_backbone_cannot_encode_is_refused(tiny, reviews):
    for data, name, options, message in (
        ((PIXELS - 100.0, LABELS), "vit", {}, "plain pixels"),
        ((PIXELS[:, 0, :, 0], LABELS), "vit", {}, "images or text"),
        ((PIXELS, LABELS), "bert", {}, "as a model of images"),
        (reviews, "bert", {"text": "review", "model": tiny["bert"]}, "`model` of its features"),
    ):
        with pytest.raises(InputError, match=message):
            dpcalc.calibrate(data, backbone=tiny[name], **options)


def test_a_dataset_reads_as_its_table_with_its_own_order_splits_and_class_names(tiny, reviews):
    dataset = datasets.Dataset.from_pandas(reviews).class_encode_column("label").shuffle(seed=0)
    frame = pd.DataFrame(
        {"review": list(dataset["review"]), "label": [("bad", "good")[n] for n in dataset["label"]]}
    )
    ours, theirs = (features(each, tiny["bert"], text="review") for each in (dataset, frame))
    assert ours.fingerprint == theirs.fingerprint
    parts = dataset.train_test_split(40, seed=0)
    assert len(features(parts, tiny["bert"], text="review").test) == 40
    with pytest.raises(InputError, match="not streamed"):
        load(dataset.to_iterable_dataset())


def test_a_tokenised_dataset_trains_the_users_own_transformer(tiny, reviews):
    folder = tiny["bert"][3:]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(list(reviews.review), padding=True)
    dataset = datasets.Dataset.from_dict({**tokens, "labels": reviews.label, "review": reviews.review})

    def model():
        return transformers.AutoModelForSequenceClassification.from_pretrained(folder)

    result = dpcalc.calibrate(dataset, model=model, sigmas=[0.5], optimizer="adam", lr=0.02, epochs=8, jobs=1)
    assert result.rows[1].test_score > 0.85


def test_a_real_encoder_tells_topics_apart():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    topics = {
        "food": "bread soup cheese rice pasta salad butter pizza cake stew",
        "animal": "wolf horse tiger eagle mouse whale otter zebra camel snake",
    }
    pairs = [
        (f"{start} {word}.", topic)
        for topic, words in topics.items()
        for word in words.split()
        for start in ("I saw the", "Here is some", "They like")
    ]
    texts, labels = zip(*pairs, strict=True)
    result = dpcalc.calibrate((texts, labels), backbone=f"hf:{name}", sigmas=[1], epochs=10, jobs=1)
    assert result.rows[0].test_score > 0.85


def scans(people, form):
    """Four examples a patient, whose values are the patient's number."""
    whose = np.repeat(people, 4)
    inputs = [Image.new("L", (4, 4), int(n)) if form == "image" else [int(n)] * 2 for n in whose]
    columns = {form: inputs, "label": whose % 2, "patient_id": whose, "ward": whose % 3}
    return datasets.Dataset.from_dict(columns)


def patients(split):
    return set(split.x[:].flatten().tolist())


@pytest.mark.parametrize("form", ["image", "tokens"])
@pytest.mark.parametrize("options", [{}, {"person": "patient_id"}, {"group": "ward"}])
def test_a_dataset_of_images_or_lists_keeps_each_patient_in_one_split(form, options):
    parts = datasets.DatasetDict(train=scans(range(30), form), test=scans(range(20, 40), form))
    data = load(parts, unscaled=True, slices="ward", **options)
    assert patients(data.test) == set(range(30, 40))
    assert patients(data.val) == set(range(30)) - patients(data.train)
    assert (data.person.column, data.person.examples, data.label) == ("'patient_id'", 4, "label")
    assert data.slices.sizes == {"0": 16, "1": 12, "2": 12}


@pytest.mark.parametrize(
    ("train", "held_out", "task"),
    [
        (np.arange(200) / 7, np.arange(10) / 7, "regression"),
        (np.arange(300) % 30, np.arange(5, 30), "classification"),
    ],
)
def test_a_datasets_own_splits_have_the_task_of_its_training_split(train, held_out, task):
    def part(labels):
        return datasets.Dataset.from_dict({"a": np.sin(np.arange(len(labels))), "label": labels})

    data = load(datasets.DatasetDict(train=part(train), validation=part(held_out)))
    assert (data.task, len(data.val)) == (task, len(held_out))
