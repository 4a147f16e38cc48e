"""Train a small network on handwritten digits, with Tensors and `backward()`.

`prefetch` shifts and batches the images in the background. The first steps run on NumPy, while
pijit builds the backward graph and native code, and the step time falls when those swap in.

The data are the UCI optical digits (Alpaydin and Kaynak, 1998) that scikit-learn bundles.
"""

import argparse
import itertools
import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from tqdm import tqdm

import pijit

BATCH, RATE, TEST_IMAGES = 64, 0.2, 450


def layer_norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))


def predict(layers, images):
    x = images.reshape(len(images), -1)
    for w, b in layers[:-1]:
        x = gelu(layer_norm(x @ w + b))
    w, b = layers[-1]
    return x @ w + b


@pijit.jit
def loss(layers, images, labels):
    logits = predict(layers, images)
    logits = logits - logits.max(axis=1, keepdims=True)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(labels)), labels].mean()


def make_layers(rng, widths):
    def weight(data):
        return pijit.Tensor(data.astype(np.float32), requires_grad=True)

    return [
        (weight(rng.normal(0, n_in**-0.5, (n_in, n_out))), weight(np.zeros(n_out)))
        for n_in, n_out in itertools.pairwise(widths)
    ]


def batches(rng, images, labels, steps):
    """Random images, of which some are moved by a pixel."""
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
    for _ in range(steps):
        chosen = rng.integers(len(images), size=BATCH)
        down, right = rng.choice(3, size=(2, BATCH), p=[0.1, 0.8, 0.1])
        yield windows[chosen, down, right], labels[chosen]


def train_step(layers, images, labels, rate):
    value = loss(layers, images, labels)
    value.backward()
    with pijit.no_grad():
        for weight in itertools.chain(*layers):
            weight -= rate * weight.grad
            weight.grad = None
    return value.item()


def train(layers, data, steps):
    """For each step: the loss, the milliseconds, and whether it ran natively."""
    log = []
    progress = tqdm(pijit.prefetch(data), "training", steps, unit="step")
    for step, (images, labels) in enumerate(progress):
        if step == steps // 2:
            pijit.wait()  # on a busy machine the compiler may still be at work
        before, start = pijit.stats(loss).native_calls, time.perf_counter()
        value = train_step(layers, images, labels, RATE * (1 - step / steps))
        is_native = pijit.stats(loss).native_calls > before
        log.append((value, 1000 * (time.perf_counter() - start), is_native))
        if step % 100 == 0:
            progress.set_postfix(loss=f"{value:.3f}", on="native code" if is_native else "NumPy")
    return np.array(log).T


def plot(losses, times, is_native, images, guesses, labels, path):
    figure = plt.figure(figsize=(10, 5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[2.6, 1])
    left, right = top.subplots(1, 2)
    left.semilogy(np.convolve(losses, np.ones(20) / 20, "valid"))
    left.set(xlabel="step", ylabel="loss")
    for name, chosen in (("NumPy", is_native == 0), ("native code", is_native == 1)):
        right.plot(np.flatnonzero(chosen), times[chosen], ".", markersize=2, label=name)
    right.set(xlabel="step", ylabel="ms a step", ylim=(0, 1.5 * np.percentile(times, 99)))
    right.legend(markerscale=5)
    bottom.suptitle("Test images, the mistakes first")
    for axes, n in zip(bottom.subplots(1, 12), np.argsort(guesses == labels), strict=False):
        axes.imshow(images[n], cmap="gray_r")
        axes.set_title(
            f"{labels[n]} as {guesses[n]}", color="k" if labels[n] == guesses[n] else "r"
        )
        axes.set_axis_off()
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--plot", default="digits.png")
    options = parser.parse_args(arguments)

    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = (digits.images / 16).astype(np.float32), digits.target
    test, rest = np.split(rng.permutation(len(images)), [TEST_IMAGES])
    layers = make_layers(rng, [64, 96, 96, 10])
    data = batches(rng, images[rest], labels[rest], options.steps)
    losses, times, is_native = train(layers, data, options.steps)

    guesses = predict([(w.numpy(), b.numpy()) for w, b in layers], images[test]).argmax(axis=1)
    print(f"test accuracy: {np.mean(guesses == labels[test]):.1%}")
    for name, chosen in (("NumPy", times[is_native == 0]), ("native", times[is_native == 1])):
        if len(chosen):
            print(f"{name}: {len(chosen)} steps, median {np.median(chosen):.3f} ms")
    plot(losses, times, is_native, images[test], guesses, labels[test], options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
