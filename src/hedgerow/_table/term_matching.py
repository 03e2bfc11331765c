"""Finds which of a list of terms occur in each text.

A term occurs in a text if it is a substring of the normalized text. To normalize a text, ASCII letters become lower
case, each of SEPARATORS becomes a space, and a space is added at both ends. So the term " cat " is a whole word, and
" cat" is a prefix. Other letters keep their case, because SQL engines disagree on how to fold them.
"""

import functools
import itertools
import string
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Int32s, Int64s
from hedgerow._parallel.thread_pool import split_range

SEPARATORS = '\t\n\r!"(),-./:;?_'
MAX_TERM_COUNT = 5000
MAX_TERM_LENGTH = 40  # in characters

_NORMALIZATION = bytes.maketrans(
    (string.ascii_uppercase + SEPARATORS).encode(), (string.ascii_lowercase + " " * len(SEPARATORS)).encode()
)
_BATCH_TEXT_COUNT = 2048
_NO_TERM = -1


def normalize_text(text: str) -> str:
    """Return `text` in the form in which terms are searched for. A lone surrogate becomes a space."""
    return f" {_encode_text(text).translate(_NORMALIZATION).decode()} "


def _encode_text(text: str) -> bytes:
    return text.encode(errors="replace")


def pack_normalized_texts(texts: Sequence[str]) -> tuple[Array, Int64s]:
    """Return the concatenated UTF-8 bytes of `normalize_text` of each of `texts`, and their offsets."""
    joined = f" {'  '.join(texts)} "
    lengths = map(len, texts if joined.isascii() else map(_encode_text, texts))
    offsets = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64, len(texts) + 1)
    offsets += np.arange(0, 2 * len(offsets), 2)  # for the spaces
    return np.frombuffer(_encode_text(joined).translate(_NORMALIZATION), np.uint8), offsets


class TermMatcher:
    """A trie of the UTF-8 bytes of `terms`. State 0 is the root, and as the target of a transition it means none."""

    def __init__(self, terms: Sequence[str]) -> None:
        encoded_terms = list(map(str.encode, terms))
        order = sorted(range(len(terms)), key=encoded_terms.__getitem__)
        lengths = np.fromiter(map(len, encoded_terms), np.intp)[order]
        term_bytes = np.array(encoded_terms)[order].view(np.uint8).reshape(len(terms), -1)
        is_in_term = np.arange(term_bytes.shape[1]) < lengths[:, None]
        alphabet = np.flatnonzero(np.bincount(term_bytes[is_in_term]))
        self._symbol_by_byte = np.zeros(256, np.int32)  # 0 is for a byte that is in no term
        self._symbol_by_byte[alphabet] = np.arange(1, len(alphabet) + 1)

        # In sorted order, a term shares the states of its common prefix with the previous term, and adds the rest.
        is_new = is_in_term.copy()
        is_different = (term_bytes[1:] != term_bytes[:-1]) | ~is_in_term[:-1]
        is_new[1:] &= np.logical_or.accumulate(is_different, axis=1)
        new_states = np.arange(1, np.count_nonzero(is_new) + 1)
        states = np.zeros((len(terms), term_bytes.shape[1] + 1), np.int32)  # after each number of bytes
        states[:, 1:][is_new] = new_states
        states = np.maximum.accumulate(states, axis=0)
        self._term_count = len(terms)
        self._max_term_length = term_bytes.shape[1]  # so at most this many terms start at one byte
        self._transitions = np.zeros((len(new_states) + 1, len(alphabet) + 1), np.int32)
        self._transitions[states[:, :-1][is_new], self._symbol_by_byte[term_bytes[is_new]]] = new_states
        self._term_by_state = np.full(len(new_states) + 1, _NO_TERM, np.int32)
        self._term_by_state[states[np.arange(len(terms)), lengths]] = order

    def iterate_matches(self, texts: Sequence[str]) -> Iterator[sparse.csr_array]:
        """Yield, for consecutive batches of `texts`, a matrix that is 1 where a text contains a term."""
        for start, stop in split_range(len(texts), _BATCH_TEXT_COUNT):
            indices, match_offsets = self.find_terms(texts[start:stop])
            yield sparse.csr_array((np.ones(len(indices)), indices, match_offsets), (stop - start, self._term_count))

    def find_terms(self, texts: Sequence[str]) -> tuple[Int32s, Int32s]:
        """Return the indices of the terms in a batch of `texts`, and the offset at which each text's start."""
        text_bytes, text_offsets = pack_normalized_texts(texts)
        match_offsets = np.zeros(len(text_offsets), np.int32)
        term_indices = np.empty(min(len(texts) * self._term_count, len(text_bytes) * self._max_term_length), np.int32)
        _match_terms(
            text_bytes,
            text_offsets,
            self._symbol_by_byte,
            self._transitions.ravel(),
            self._term_by_state,
            np.full(self._term_count, -1, np.int32),
            match_offsets,
            term_indices,
        )
        return term_indices[: match_offsets[-1]].copy(), match_offsets


@functools.lru_cache(8)
def get_term_matcher(terms: tuple[str, ...]) -> TermMatcher:
    """Return the matcher of `terms`, which the folds of a fit and its model share."""
    return TermMatcher(terms)


@kernel
def _match_terms(
    text_bytes: Array,
    text_offsets: Int64s,
    symbol_by_byte: Int32s,
    transitions: Int32s,
    term_by_state: Int32s,
    last_text_by_term: Int32s,
    match_offsets: Int32s,
    term_indices: Int32s,
) -> None:
    """Write each text's distinct terms to `term_indices`, and where they end to `match_offsets`.

    The trie is walked from every byte. Most terms start with a space, so most walks end at their first step.
    """
    symbol_count = len(transitions) // len(term_by_state)
    match_count = 0
    for text in range(len(text_offsets) - 1):
        stop = text_offsets[text + 1]
        for start in range(text_offsets[text], stop):
            state = 0
            for index in range(start, stop):
                state = transitions[state * symbol_count + symbol_by_byte[text_bytes[index]]]
                if not state:
                    break
                term = term_by_state[state]
                if term != _NO_TERM and last_text_by_term[term] != text:
                    last_text_by_term[term] = text
                    term_indices[match_count] = term
                    match_count += 1
        match_offsets[text + 1] = match_count
