"""Free text as a TF-IDF bag of words and word pairs."""

import array
import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import scipy
from jaxtyping import Float, Int

from softmax_jax.data.folding import nfkc_casefold

Folding = Literal["NFKC_Casefold", "lower"]

MOST_TERMS = 100_000  # If a column has more terms than this, the rarest are left out.
# Scripts without spaces have a token per character, so their pairs are pairs of characters.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A symbol, such as an emoji or a currency sign, is a token of its own too.
SINGLE = rf"([{UNSPACED}\p{{So}}\p{{Sc}}]\p{{M}}*)"
SEPARATORS = r"[^\p{L}\p{M}\p{N}\p{So}\p{Sc}]+"
# This table applies both rules and the folding to ASCII, whose only symbol is the dollar sign.
ASCII_WORDS = bytes(c if chr(c).isalnum() or chr(c) == "$" else 32 for c in range(256)).lower()


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The words and word pairs of a text column.

    Attributes:
        terms: In alphabetical order. The two words of a pair have a space between them.
        idf: For each term, 1 + log(rows / rows that hold it). It is 0 for a term that only rows
            of weight 0 hold, so the folds of a search share their columns but not their words.
        folding: How text is normalised before it is cut into words. "lower" is NFKC and then
            lower case. Only old models have it.
    """

    terms: tuple[str, ...]
    idf: tuple[float, ...]
    folding: Folding = "NFKC_Casefold"

    @classmethod
    def learn(cls, texts: Sequence[str], weights: Float[np.ndarray, " m"] | None) -> "Vocabulary":
        """Learn the terms and their inverse document frequencies from the training texts."""
        weights = np.ones(len(texts)) if weights is None else weights
        found: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        rows, indices, _ = _counts(texts, cls.folding, lambda terms: map(found.__getitem__, terms))
        terms, shape = list(found), (len(texts), len(found))
        occurrences = scipy.sparse.csr_array((np.ones(len(rows)), (rows, indices)), shape)
        row_counts = occurrences.sum(axis=0)
        least = 1 if len(row_counts) <= MOST_TERMS else 1 + np.sort(row_counts)[-MOST_TERMS - 1]
        in_order = np.array(sorted(range(len(terms)), key=terms.__getitem__), int)
        kept = in_order[row_counts[in_order] >= least]
        learned = ((weights > 0) @ occurrences)[kept] >= least
        share = np.where(learned, (weights @ occurrences)[kept] / weights.sum(), 1)
        idf = learned * (1 - np.log(share))
        return cls(tuple(terms[index] for index in kept), tuple(idf.tolist()))

    def matrix(self, texts: Sequence[str]) -> Any:
        """A sparse row per text: (1 + log count)·idf for each term, scaled to length 1."""
        (index_of, idf), unknown = self._lookup, itertools.repeat(-1)
        rows, indices, counts = _counts(
            texts, self.folding, lambda t: map(index_of.get, t, unknown)
        )
        values = (1 + np.log(counts)) * idf[indices]
        lengths = np.sqrt(np.bincount(rows, values**2, len(texts)))
        values /= np.where(lengths > 0, lengths, 1)[rows]
        starts = np.searchsorted(rows, np.arange(len(texts) + 1))
        return scipy.sparse.csr_array((values, indices, starts), (len(texts), len(self.terms)))

    @functools.cached_property
    def _lookup(self) -> tuple[dict[str, int], Float[np.ndarray, " terms"]]:
        return {term: index for index, term in enumerate(self.terms)}, np.array(self.idf)


def _counts(
    texts: Sequence[str], folding: Folding, to_numbers: Callable[[list[str]], Iterable[Any]]
) -> tuple[Int[np.ndarray, " cells"], ...]:
    """The row, number and count of each term in each text, sorted. The number -1 is skipped."""
    numbers, sizes = array.array("i"), []
    for text in texts:
        terms = _words(text, folding)
        terms += [*map(" ".join, itertools.pairwise(terms))]
        numbers.extend(to_numbers(terms))
        sizes.append(len(terms))
    indices = np.asarray(numbers)
    rows = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)
    cells, counts = np.unique((rows << 32 | indices)[indices >= 0], return_counts=True)
    return cells >> 32, cells.astype(np.int32), counts


def _words(text: str, folding: Folding) -> list[str]:
    """The words of a text, in a form in which the spellings of one word are equal."""
    if text.isascii():
        return text.encode().translate(ASCII_WORDS).decode().replace("$", " $ ").split()
    if folding == "lower":  # Each letter is lowered on its own, and İ becomes i.
        text = "".join(letter.lower()[0] for letter in normalize("NFKC", text))
    else:
        text = _folded_words(text)
    separators, single = _patterns()
    return single.sub(r" \1 ", separators.sub(" ", text)).split()


def _folded_words(text: str) -> str:
    spaced = text.replace("\N{ZERO WIDTH SPACE}", " ")  # It is invisible, but separates words.
    # Folding leaves the dot of a Turkish İ on the i, which has one already.
    return nfkc_casefold(spaced).replace("i\N{COMBINING DOT ABOVE}", "i")


@functools.cache
def _patterns() -> tuple[Any, Any]:
    import regex

    return regex.compile(SEPARATORS), regex.compile(SINGLE)
