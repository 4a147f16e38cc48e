"""Train a small network, written in plain NumPy, on scikit-learn's handwritten digits.

The first steps run on NumPy. Meanwhile pijit builds the backward graph and native code in the
background, and the step time falls when they swap in.
"""

import itertools
import statistics
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pijit

EPOCHS, EPOCHS_A_LINE, BATCH, RATE = 600, 40, 64, 0.1


def layer_norm(x):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def predict(layers, x):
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


def train_step(layers, images, labels):
    value = loss(layers, images, labels)
    value.backward()
    with pijit.no_grad():
        for layer in layers:
            for weight in layer:
                weight -= RATE * weight.grad
                weight.grad = None
    return value.item()


def accuracy(layers, images, labels):
    arrays = [(w.numpy(), b.numpy()) for w, b in layers]
    return np.mean(predict(arrays, images).argmax(axis=1) == labels)


def main():
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(images, labels, random_state=0)
    rng = np.random.default_rng(0)
    layers = make_layers(rng, [64, 96, 96, 10])

    times = {"NumPy": [], "native": []}
    print("epoch     loss  test accuracy  ms a step  running on")
    for epoch in range(1, EPOCHS + 1):
        if epoch == EPOCHS // 2:
            pijit.wait()  # on a busy machine the compiler may still be at work
        order = rng.permutation(len(train_x))
        steps = []
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            native_before, start = pijit.stats(loss).native_calls, time.perf_counter()
            value = train_step(layers, train_x[batch], train_y[batch])
            steps.append(1000 * (time.perf_counter() - start))
            back_end = "native" if pijit.stats(loss).native_calls > native_before else "NumPy"
            times[back_end].append(steps[-1])
        if epoch == 1 or epoch % EPOCHS_A_LINE == 0:
            score, step = accuracy(layers, test_x, test_y), statistics.median(steps)
            bar = "#" * round(30 * step / statistics.median(times["NumPy"] or steps))
            print(f"{epoch:5} {value:8.4f} {score:14.1%} {step:10.3f}  {back_end:6} {bar}")

    print(f"\ntest accuracy: {accuracy(layers, test_x, test_y):.1%}")
    for back_end, steps in times.items():
        if steps:
            print(f"{back_end}: {len(steps)} steps, median {statistics.median(steps):.3f} ms")


if __name__ == "__main__":
    main()
