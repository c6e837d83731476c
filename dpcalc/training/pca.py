"""Private principal components, as in Abadi et al. (2016)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dpcalc.training.devices import CPU
from dpcalc.training.streams import Streams


def gram_matrix(x: Tensor) -> Tensor:
    """The sum of r r^T over the examples r, flattened and scaled to unit norm, without centring."""
    features = x[0].numel()
    total = torch.zeros(features, features, dtype=torch.float64)
    for chunk in torch.split(x.flatten(1), 2048):
        rows = normalize(chunk.to(CPU, torch.float32))
        total += rows.T @ rows
    return total


def with_noise(gram: Tensor, sigma: float, streams: Streams) -> Tensor:
    """One example moves the upper triangle by at most 1 in L2: a Gaussian release of multiplier `sigma`."""
    noise = torch.from_numpy(streams.numpy("pca").standard_normal(gram.shape))
    return gram + sigma * (noise.triu() + noise.triu(1).T)


def components(gram: Tensor, count: int) -> Tensor:
    """The leading eigenvectors, as columns.

    An eigenvector's sign is arbitrary. Fixing it lets a trial start from much the same function as its
    baseline.
    """
    vectors: Tensor = torch.linalg.eigh(gram).eigenvectors.flip(1)[:, :count]
    signs = vectors.gather(0, vectors.abs().argmax(dim=0, keepdim=True)).sign()
    return (vectors * signs).float()
