"""Linear probes beside PyTorch: one of ImageNet's size for a GPU, and a small one."""

import contextlib
import time
from collections.abc import Iterator

import jax
import numpy as np

import softmax_jax as sj
from experiments.benchmarks.harness import Missing, embeddings, timed
from experiments.benchmarks.peers import SAME

PATIENCE = 120  # Seconds.


class Arrived(Exception):
    pass


def gpu_probe() -> Iterator[str]:
    """1.28 M × 1,024 synthetic embeddings, 1,000 classes, l2 = 0.01/m, beside PyTorch's L-BFGS"""
    if jax.default_backend() != "gpu":
        raise Missing("it needs a GPU")
    yield from _race(*embeddings(1_280_000, 1024, 1000, 0.25))


def small_probe() -> Iterator[str]:
    """The same race at 20,000 × 256 with 250 classes, which a processor can run"""
    yield from _race(*embeddings(20_000, 256, 250, 0.4))


def _race(X: np.ndarray, y: np.ndarray) -> Iterator[str]:
    l2 = 0.01 / len(y)
    first, later = (timed(lambda: sj.SoftmaxClassifier(l2=l2).fit(X, y)) for _ in range(2))
    model = later[1]
    yield (
        f"{model.status_} in {model.history_[-1]['passes']} passes: {later[0]:.1f} s (first call "
        f"{first[0]:.1f} s), objective {model.objective_:.9f}"
    )
    seconds, path = timed(lambda: sj.SoftmaxClassifier().path(X, y, l2=np.geomspace(1e-5, 1e-9, 9)))
    yield (
        f"a path of 9 penalties from 1e-5 to 1e-9: {seconds:.0f} s, "
        f"{sum(m.history_[-1]['passes'] for m in path)} passes, "
        f"{sum(m.status_ == 'converged' for m in path)} converged"
    )
    for precision in ("highest", "high") if jax.default_backend() == "gpu" else ("highest",):
        theirs, reached, passes = torch_lbfgs(X, y, l2, model.objective_, precision)
        yield (
            f"PyTorch, {'TF32' if precision == 'high' else 'float32'}: "
            f"{reached / model.objective_ - 1:.0e} above after {passes} passes and {theirs:.1f} s "
            f"({theirs / later[0]:.1f}×)"
        )


def torch_lbfgs(
    X: np.ndarray, y: np.ndarray, l2: float, goal: float, precision: str
) -> tuple[float, float, int]:
    """Its time, objective and passes when it first comes within `SAME` of the goal, or gives up."""
    try:
        import torch
    except ImportError as error:
        raise Missing("PyTorch is not installed") from error
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise Missing("this build of PyTorch cannot use the GPU")
    torch.set_float32_matmul_precision(precision)
    linear = torch.nn.Linear(X.shape[1], int(y.max()) + 1, device=device)
    for parameter in linear.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(
        linear.parameters(),
        max_iter=10**4,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    began, values = time.perf_counter(), []
    rows, labels = torch.from_numpy(X).to(device), torch.from_numpy(y).to(device)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        losses = torch.nn.functional.cross_entropy(linear(rows), labels, reduction="none")
        value = losses.double().mean() + l2 / 2 * linear.weight.double().square().sum()
        value.backward()
        values.append(value.item())
        if values[-1] <= goal * (1 + SAME) or time.perf_counter() - began > PATIENCE:
            raise Arrived
        return value

    with contextlib.suppress(Arrived):
        optimizer.step(closure)
    return time.perf_counter() - began, min(values), len(values)


BENCHMARKS = (small_probe, gpu_probe)
