"""A linear model gets under 8% error on MNIST in seconds. Without data, it runs on digits."""

import time

import softmax_jax as sj
from experiments.common import Finding, main, panels


def run(data: str = "digits") -> Finding:
    settings = {"lr": 0.01, "test_fraction": 0.2} if data == "digits" else {"lr": 0.2}
    began = time.perf_counter()
    result = sj.fit(data, solver="sgd", batch_size=100, epochs=10, l2=0, **settings)
    seconds = time.perf_counter() - began

    figure, (ax,) = panels("Error after each epoch")
    for split in ("train", "test"):
        ax.plot(
            range(1, 11), [100 * row[f"{split}_error"] for row in result.history], "o-", label=split
        )
    ax.axhline(8, color="grey", linestyle=":")
    ax.set(xlabel="epoch", ylabel="error, %")
    return {"test_error": result.test_error, "seconds": seconds}, figure


if __name__ == "__main__":
    main(run)
