"""Real vectors, which are made or fetched here, as float32."""

import numpy as np

from benchmarks.matrices import DEBIAN_FASHION_MNIST, real

TOKENS_384 = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TOKENS_768 = "google-bert/bert-base-multilingual-cased"


def load_fashion():
    if not DEBIAN_FASHION_MNIST.exists():
        raise SystemExit("Install Debian's dataset-fashion-mnist package.")
    return real("fashion-mnist", None)[1]


def fetch_token_vectors(model):
    """Return the word embeddings of a model on Hugging Face, whose client keeps the download."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as tensors:
        names = tensors.keys()
        return tensors.get_tensor(next(name for name in names if name.endswith("word_embeddings.weight")))


def make_patches(n_rows):
    """Cut 10 × 10 windows from Fashion-MNIST. Keep those that are not flat, less their mean, at unit length."""
    rng, images = np.random.default_rng(0), load_fashion().reshape(-1, 28, 28)
    windows = np.lib.stride_tricks.sliding_window_view(images, (10, 10), axis=(1, 2))
    drawn = rng.integers(windows.shape[:3], size=(n_rows * 3 // 2, 3))
    patches = windows[tuple(drawn.T)].reshape(-1, 100)
    patches = patches[patches.std(axis=1) > 8][:n_rows]
    patches -= patches.mean(axis=1, keepdims=True)
    return patches / np.linalg.norm(patches, axis=1, keepdims=True)


def hold_out(values, n_rows, n_held_out=10_000):
    """Return rows to train on, and others to measure the error on."""
    order = np.random.default_rng(0).permutation(len(values))
    return values[order[n_held_out : n_held_out + n_rows]], values[order[:n_held_out]]
