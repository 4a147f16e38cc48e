"""Train a network on handwritten digits, with each batch split over MPI ranks.

    mpiexec -n 2 python examples/mpi_training.py

Every rank has the same weights and takes its share of the batch. After `data_parallel`, `.grad` is
the mean over the ranks, so they all make the same update. Each layer is jitted by itself, so its
gradients are on their way while the backward pass is in the layer below.

The data are the UCI optical digits (Alpaydin and Kaynak, 1998) that scikit-learn bundles.
"""

import argparse
import itertools

import numpy as np
from mpi4py import MPI

import pijit
from pijit import mpi

BATCH, RATE, TEST_IMAGES = 128, 0.3, 450
WIDTHS = 64, 96, 96, 10
BUCKET_BYTES = 50_000  # the first layer, whose gradients come last, then has a bucket to itself

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
SHARES = mpi.Layout((RANKS,), (0,))


@pijit.jit
def hidden(x, w, b):
    return np.tanh(x @ w + b)


@pijit.jit
def cross_entropy(x, w, b, labels):
    """Summed over the images."""
    logits = x @ w + b
    logits = logits - logits.max(axis=1, keepdims=True)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(labels)), labels].sum()


def features(layers, x):
    for w, b in layers[:-1]:
        x = hidden(x, w, b)
    return x


def make_layers(rng, widths):
    return [
        tuple(
            pijit.Tensor(data, requires_grad=True)
            for data in (rng.normal(0, n_in**-0.5, (n_in, n_out)), np.zeros(n_out))
        )
        for n_in, n_out in itertools.pairwise(widths)
    ]


def own_loss(layers, images, labels, batch):
    """The mean of the ranks' losses is that of the batch, also if their shares are uneven."""
    own = SHARES.shard(batch)
    total = cross_entropy(features(layers, images[own]), *layers[-1], labels[own])
    return total * (RANKS / len(batch))


def train_step(layers, images, labels, batch, rate):
    loss = own_loss(layers, images, labels, batch)
    loss.backward()
    with pijit.no_grad():
        for weight in itertools.chain(*layers):
            weight -= rate * weight.grad
            weight.grad = None
    return mpi.allreduce(loss.item()) / RANKS


def plot(losses, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    axes.semilogy(losses)
    axes.set(xlabel="step", ylabel="loss", title=f"ranks: {RANKS}")
    figure.savefig(path)


def read_digits():
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.data / 16, digits.target


def main():
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--plot", default="mpi_training.png")
    options = parser.parse_args()

    images, labels = MPI.COMM_WORLD.bcast(read_digits() if RANK == 0 else None)
    rng = np.random.default_rng(0)  # one seed, so the ranks agree
    test, rest = np.split(rng.permutation(len(images)), [TEST_IMAGES])
    layers = make_layers(rng, WIDTHS)
    with mpi.data_parallel(layers, bucket_bytes=BUCKET_BYTES):
        losses = [
            train_step(layers, images, labels, rng.choice(rest, BATCH), RATE)
            for _ in trange(options.steps, desc="training", disable=RANK > 0)
        ]

    own, (w, b) = SHARES.shard(test), layers[-1]
    with pijit.no_grad():
        guesses = (features(layers, images[own]) @ w + b).numpy().argmax(axis=1)
    right = mpi.allreduce(np.sum(guesses == labels[own]))
    if RANK == 0:
        print(f"test accuracy: {right / len(test):.1%}")
        plot(losses, options.plot)
        print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
