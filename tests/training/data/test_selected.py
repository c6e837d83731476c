import copy
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

import dpcalc
from dpcalc.training.data import load
from dpcalc.training.data.selected import Selected

PIXELS = np.random.default_rng(0).integers(256, size=(9, 4, 5, 3), dtype=np.uint8).transpose(0, 3, 1, 2)
POSITIONS = np.array([1, 2, 5, 8])
SOME = torch.tensor([3, 0, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.index_select(0, SOME),
        lambda x: x.index_select(0, SOME[:0]),
        lambda x: x.index_select(2, SOME),
        lambda x: torch.index_select(x, 0, SOME),
        lambda x: x[SOME],
        lambda x: x[torch.tensor([True, False, False, True])],
        lambda x: x[-1],
        lambda x: x[1:3],
        lambda x: x[:, 1],
        lambda x: x.flatten(1) @ torch.ones(60, 2),
        lambda x: torch.cat([x, x]),
        lambda x: x.to("cpu")[SOME],
        lambda x: x.to(torch.float64),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.from_numpy(np.asarray(x)),
        lambda x: pickle.loads(pickle.dumps(x))[SOME],
        lambda x: copy.deepcopy(x)[SOME],
    ],
)
def test_it_reads_as_the_tensor_that_it_stands_for(use):
    plain = torch.from_numpy(PIXELS[POSITIONS]).float() / 255
    torch.testing.assert_close(use(Selected(PIXELS, POSITIONS, 255)), use(plain))


def test_a_batch_is_a_copy():
    values = np.ones((4, 2), dtype=np.float32)
    selected = Selected(values, np.arange(4), 1)
    for batch in (selected[:], selected[0], selected.index_select(0, SOME)):
        batch.zero_()
    assert values.all()


@pytest.mark.parametrize(
    ("shape", "options", "copies"),
    [((784,), {"unscaled": True}, 0), ((1, 28, 28), {}, 0), ((784,), {}, 1), ((8, 98), {}, 1)],
)
def test_loading_copies_an_array_only_to_standardise_it(shape, options, copies):
    x, y = np.random.default_rng(0).random((5000, *shape), dtype=np.float32), np.arange(5000) % 2
    tracemalloc.start()
    try:
        load((x, y), **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (copies + 0.3) * x.nbytes


@pytest.mark.parametrize("options", [{}, {"hidden": 2000}, {"federated": True, "rounds": 1}])
def test_a_sweep_never_copies_a_whole_split(monkeypatch, options):
    taken, examples = [], Selected._examples

    def counted(self, chosen):
        taken.append(chosen)
        return examples(self, chosen)

    monkeypatch.setattr(Selected, "_examples", counted)
    x, y = np.random.default_rng(0).random((300, 50), dtype=np.float32), np.arange(300) % 2
    length = {} if "federated" in options else {"steps": 2}
    dpcalc.calibrate((x, y), unscaled=True, sigmas=1, lr=0.1, jobs=1, device="cpu", **options, **length)
    assert taken
    assert slice(None) not in [chosen for chosen in taken if isinstance(chosen, slice)]


def test_arrays_need_neither_arrow_nor_pillow():
    code = (
        "import sys, numpy as np; from dpcalc.training.data import load;"
        "load((np.eye(40), np.arange(40) % 2)); print({'pyarrow', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
