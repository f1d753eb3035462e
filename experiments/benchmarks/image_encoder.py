"""Fashion-MNIST as embeddings from a pretrained ResNet-18, which is downloaded on first use."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

import softmax_jax as sj
from experiments.benchmarks.harness import Missing, Split, fashion_mnist_source, kept_arrays

MODEL = "timm/resnet18.a1_in1k"
SIDE, BATCH = 64, 250
TRAINING_ROWS, TEST_ROWS = 10_000, 3000
CHANNEL_MEANS, CHANNEL_DEVIATIONS = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def fashion_embeddings() -> Split:
    """The 512 pooled outputs for the first images of each part, scaled to unit length."""

    def embedded() -> list[np.ndarray]:
        weights, data = _weights(), sj.load(fashion_mnist_source())
        train, test = data.take(np.arange(TRAINING_ROWS)), data.test.take(np.arange(TEST_ROWS))
        return [_embedded(weights, train.X), train.y, _embedded(weights, test.X), test.y]

    return Split(*kept_arrays("fashion_resnet18", embedded))


def _weights() -> dict[str, np.ndarray]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        return load_file(hf_hub_download(MODEL, "model.safetensors"))
    except (ImportError, OSError) as error:
        raise Missing(f"{MODEL} could not be loaded: {error}") from error


def _embedded(weights: Mapping[str, np.ndarray], pixels: np.ndarray) -> np.ndarray:
    batches = np.reshape(pixels / np.float32(255), (-1, BATCH, 28, 28, 1))
    X = np.concatenate([_resnet(weights, batch) for batch in batches])
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@jax.jit
def _resnet(weights: Mapping[str, jax.Array], images: jax.Array) -> jax.Array:
    def layer(x: jax.Array, convolution: str, norm: str, stride: int = 1) -> jax.Array:
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        margins, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, margins, None, None, layout)
        scale = weights[f"{norm}.weight"] * jax.lax.rsqrt(weights[f"{norm}.running_var"] + 1e-5)
        return (x - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]

    x = jax.image.resize(images, (len(images), SIDE, SIDE, 1), "linear")
    x = jax.nn.relu(layer((x - CHANNEL_MEANS) / CHANNEL_DEVIATIONS, "conv1", "bn1", 2))
    margins = (0, 0), (1, 1), (1, 1), (0, 0)
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        halves = f"{name}.downsample.0.weight" in weights
        inner = jax.nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1", 2 if halves else 1))
        if halves:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = jax.nn.relu(x + layer(inner, f"{name}.conv2", f"{name}.bn2"))
    return x.mean(axis=(1, 2))
