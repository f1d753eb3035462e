"""Data sets that are loaded by name: the embedded digits, MNIST and Fashion-MNIST."""

from importlib import resources

import numpy as np

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.readers import idx
from softmax_jax.errors import InputError
from softmax_jax.runtime.cache import cache_folder

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
# Addresses and SHA-256 sums as in the tensorflow-datasets catalogue, in the order of FILES.
DOWNLOADS = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion_mnist": (
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
}
TIMEOUT_SECONDS = 10


def digits() -> Dataset:
    """1,797 handwritten digits of 8 × 8 pixels, each pixel a count from 0 to 16.

    The test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
    (1998), from the UCI Machine Learning Repository, under CC BY 4.0.
    """
    with resources.files(__package__).joinpath("digits.npz").open("rb") as file:
        arrays = np.load(file)
        return Dataset(arrays["X"], arrays["y"], name="digits", image_shape=(8, 8), brightest=16)


def download(name: str) -> Dataset:
    """One of `DOWNLOADS`, fetched on first use and checked on every use."""
    import pooch

    address, sums = DOWNLOADS[name]
    folder = cache_folder() / "data" / name
    fetch = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        for file, checksum in zip(FILES, sums, strict=True):
            pooch.retrieve(address + file, checksum, file, folder, downloader=fetch)
    except (OSError, ValueError) as error:
        is_corrupt = type(error) is ValueError
        cause = "a file does not match its checksum" if is_corrupt else type(error).__name__
        raise InputError(
            f"Could not download {name} from {address} ({cause}). To work offline, put "
            f"{', '.join(FILES)} in a folder and give its path in place of '{name}'."
        ) from error
    return idx.read_folder(folder).replace(name=name)
