"""Banking77 as embeddings from E5, a pretrained BERT whose outputs all point in nearly one way."""

import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from experiments.benchmarks.harness import Missing, Split, kept_arrays, shared_file

MODEL = "intfloat/e5-small-v2"
LAYERS, HEADS = 12, 12
BATCH, LENGTH_STEP = 256, 16


def e5_embeddings() -> Split:
    """The mean of the last layer's outputs for each text, scaled to unit length."""

    def embedded() -> list[np.ndarray]:
        train, test = (pd.read_csv(shared_file(f"banking77/{p}.csv")) for p in ("train", "test"))
        intents = np.unique(train["category"])
        return [
            array
            for part in (train, test)
            for array in (_embedded(part["text"]), np.searchsorted(intents, part["category"]))
        ]

    return Split(*kept_arrays("banking77_e5", embedded))


def _embedded(texts: Sequence[str]) -> np.ndarray:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        weights = jax.device_put(load_file(hf_hub_download(MODEL, "model.safetensors")))
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    except (ImportError, OSError) as error:
        raise Missing(f"{MODEL} could not be loaded: {error}") from error
    prompts = np.array([f"query: {text}" for text in texts])
    by_length = np.argsort(np.char.str_len(prompts))  # So that a batch needs little padding.
    pooled = []
    for first in range(0, len(prompts), BATCH):
        batch = prompts[by_length[first : first + BATCH]].tolist()
        texts_tokens = [list(tokenizer.encode(text).ids) for text in batch]
        length = LENGTH_STEP * math.ceil(max(map(len, texts_tokens)) / LENGTH_STEP)
        padded = [np.pad(tokens, (0, length - len(tokens))) for tokens in texts_tokens]
        pooled.append(_bert(weights, np.array(padded)))
    X = np.concatenate(pooled)[np.argsort(by_length)]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@jax.jit
def _bert(weights: Mapping[str, jax.Array], tokens: jax.Array) -> jax.Array:
    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalised(x: jax.Array, name: str) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    is_token = tokens != 0
    x = weights["embeddings.word_embeddings.weight"][tokens]
    x += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = normalised(x + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        query, key, value = (
            dense(x, f"{layer}.attention.self.{part}").reshape(*tokens.shape, HEADS, -1)
            for part in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(query, key, value, mask=is_token[:, None, None])
        x += dense(attended.reshape(x.shape), f"{layer}.attention.output.dense")
        x = normalised(x, f"{layer}.attention.output")
        inner = jax.nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
        x = normalised(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
    return jnp.mean(x, axis=1, where=is_token[..., None])
