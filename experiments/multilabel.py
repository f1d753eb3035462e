"""When labels co-occur, independent sigmoids can name them all. One softmax makes them compete."""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels


def run() -> Finding:
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 6))
    Y = X @ random.normal(0, 2, (6, 4)) + random.logistic(size=(4000, 4)) > 0
    X, Y = X[Y.any(axis=1)], Y[Y.any(axis=1)]
    train, test = slice(1000), slice(1000, None)
    models = {
        "independent sigmoids": sj.SoftmaxClassifier().fit(X[train], Y[train]),
        "one softmax": sj.SoftmaxClassifier(loss="softmax").fit(
            X[train], Y[train] / Y[train].sum(axis=1, keepdims=True)
        ),
    }
    figure, (ax,) = panels("Mean probability given to a label that is present")
    present, numbers = Y[test].sum(axis=1), {}
    for name, model in models.items():
        P = model.predict_proba(X[test])
        numbers[name] = [
            P[present == count][Y[test][present == count]].mean() for count in range(1, 5)
        ]
        ax.plot(list("1234"), numbers[name], "o-", label=name)
    ax.set(xlabel="labels present in the row", ylabel="probability", ylim=(0, 1))
    return numbers, figure


if __name__ == "__main__":
    main(run)
