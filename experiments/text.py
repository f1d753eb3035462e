"""Text generation is classification: predict the next character from the last few. DATA is any text
file.
"""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import scipy.sparse

import softmax_jax as sj
from experiments.common import Finding, main, panels


def one_hot(contexts: np.ndarray, k: int) -> scipy.sparse.csr_array:
    rows, width = contexts.shape
    parts = (
        np.ones(contexts.size, np.float32),
        (contexts + k * np.arange(width)).ravel(),
        width * np.arange(rows + 1),
    )
    return scipy.sparse.csr_array(parts, (rows, width * k))


def run(
    data: str | None = None, length: int = 40_000, widths: tuple[int, ...] = (1, 2, 4, 8)
) -> Finding:
    text = (
        Path(data).read_text(errors="replace") if data else topics["types"]
    )  # Python's own manual.
    text = " ".join(text.lower().split())[:length]
    cut = len(text) * 4 // 5
    alphabet, codes = np.unique(
        [c if c in text[max(widths) : cut] else " " for c in text], return_inverse=True
    )
    k, perplexity = len(alphabet), {"softmax": [], "counting": []}
    for width in widths:
        windows = np.lib.stride_tricks.sliding_window_view(codes, width + 1)
        (X, y), (held_X, held_y) = (
            (part[:, :-1], part[:, -1]) for part in np.split(windows, [cut - width])
        )
        model = sj.SoftmaxClassifier(tol=1e-3).fit(one_hot(X, k), y)
        # Counting gives an unseen continuation no chance, so a tenth of its belief is spread out.
        counted = 0.9 * sj.CountingClassifier().fit(X, y).predict_proba(held_X) + 0.1 * np.bincount(
            y
        ) / len(y)
        for name, P in (
            ("softmax", model.predict_proba(one_hot(held_X, k))),
            ("counting", counted),
        ):
            perplexity[name].append(np.exp(-np.log(P[np.arange(len(P)), held_y]).mean()))

    random, sample = np.random.default_rng(0), list(codes[:width])
    for _ in range(150):
        sample.append(
            random.choice(k, p=model.predict_proba(one_hot(np.array([sample[-width:]]), k))[0])
        )
    figure, (ax,) = panels("Held-out perplexity")
    for name, values in perplexity.items():
        ax.plot(list(map(str, widths)), values, "o-", label=name)
    ax.set(xlabel="characters of context", ylabel="perplexity")
    return perplexity | {"alphabet": k, "sample": "".join(alphabet[sample])}, figure


if __name__ == "__main__":
    main(run)
