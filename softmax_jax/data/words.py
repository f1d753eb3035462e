"""Free text as a TF-IDF bag of words and word pairs."""

import dataclasses
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

from softmax_jax.data.folding import nfkc_casefold

Folding = Literal["NFKC_Casefold", "lower"]

MOST_TERMS = 100_000  # Per column. With more, the rarest are left out.
# Scripts without spaces have a token per character, so their pairs are pairs of characters.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A symbol, such as an emoji or a currency sign, is a token of its own too.
SINGLE = rf"([{UNSPACED}\p{{So}}\p{{Sc}}]\p{{M}}*)"
SEPARATORS = r"[^\p{L}\p{M}\p{N}\p{So}\p{Sc}]+"


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The words and word pairs of a text column.

    Attributes:
        terms: In alphabetical order. The two words of a pair have a space between them.
        idf: For each term, 1 + log(rows / rows that hold it). It is 0 for a term that only rows
            of weight 0 hold, so the folds of a search share their columns but not their words.
        folding: How text is normalised before it is cut into words. Models of format 2 have
            "lower": NFKC, and then lower case.
    """

    terms: tuple[str, ...]
    idf: tuple[float, ...]
    folding: Folding = "NFKC_Casefold"

    @classmethod
    def learn(cls, texts: Any, weights: Float[np.ndarray, " m"] | None) -> "Vocabulary":
        """From a Series of training texts."""
        import pyarrow.compute as pc

        weights = np.ones(len(texts)) if weights is None else weights
        rows, written = _terms_by_row(texts, cls.folding)
        encoded = written.dictionary_encode()
        shape = len(texts), len(encoded.dictionary)
        holds = _counts(rows, encoded.indices.to_numpy(), shape).sign()
        holders = holds.sum(axis=0)
        least = 1 if len(holders) <= MOST_TERMS else 1 + np.sort(holders)[-MOST_TERMS - 1]
        in_order = pc.sort_indices(encoded.dictionary).to_numpy()
        kept = in_order[holders[in_order] >= least]
        learned = ((weights > 0) @ holds)[kept] >= least
        share = np.where(learned, (weights @ holds)[kept] / weights.sum(), 1)
        idf = learned * (1 - np.log(share))
        return cls(tuple(encoded.dictionary.take(kept).to_pylist()), tuple(idf.tolist()))

    def matrix(self, texts: Any) -> Any:
        """A sparse row per text: (1 + log count)·idf for each term, scaled to length 1."""
        import pyarrow as pa
        import pyarrow.compute as pc

        rows, written = _terms_by_row(texts, self.folding)
        places = pc.index_in(written, pa.array(self.terms, written.type)).fill_null(-1).to_numpy()
        known = places >= 0
        X = _counts(rows[known], places[known], (len(texts), len(self.terms)))
        X.data = (1 + np.log(X.data)) * np.array(self.idf)[X.indices]
        lengths = np.sqrt(X.power(2).sum(axis=1))
        X.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(X.indptr))
        return X


def _folded(texts: Any, folding: Folding) -> Any:
    """The texts as an Arrow array, in which the spellings of one word are equal."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if folding == "lower":
        return pc.utf8_lower(pa.array(texts.str.normalize("NFKC").tolist(), pa.large_string()))
    folded = [text.lower() if text.isascii() else _folded_words(text) for text in texts.tolist()]
    return pa.array(folded, pa.large_string())


def _folded_words(text: str) -> str:
    spaced = text.replace("\N{ZERO WIDTH SPACE}", " ")  # It is invisible, but separates words.
    # Folding leaves the dot of a Turkish İ on the i, which has one already.
    return nfkc_casefold(spaced).replace("i\N{COMBINING DOT ABOVE}", "i")


def _terms_by_row(texts: Any, folding: Folding) -> tuple[Int[np.ndarray, " terms"], Any]:
    """Every word and every pair of neighbours as an Arrow array, and the row of each."""
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pc.replace_substring_regex(_folded(texts, folding), SEPARATORS, " ")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(text, SINGLE, r" \1 "))
    words, rows = pc.list_flatten(lists), pc.list_parent_indices(lists).to_numpy()
    written = np.asarray(pc.not_equal(words, ""))
    words, rows = words.filter(written), rows[written]
    neighbours = rows[:-1] == rows[1:]
    pairs = pc.binary_join_element_wise(words[:-1], words[1:], pa.scalar(" ", words.type))
    terms = pa.concat_arrays([words, pairs.filter(neighbours)])
    return np.concatenate([rows, rows[1:][neighbours]]), terms


def _counts(
    rows: Int[np.ndarray, " terms"], places: Int[np.ndarray, " terms"], shape: tuple[int, int]
) -> Any:
    import scipy.sparse

    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, places)), shape)
