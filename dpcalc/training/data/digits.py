"""The built-in data: scikit-learn's 1,797 handwritten digits."""

from dpcalc.training.data.arrays import read_arrays
from dpcalc.training.data.records import Source
from dpcalc.training.data.settings import DataSettings


def read_digits() -> Source:
    from sklearn.datasets import load_digits  # A slow import that no other source needs.

    digits = load_digits()
    return Source(train=read_arrays(digits.images, digits.target, DataSettings()))
