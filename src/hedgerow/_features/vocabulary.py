"""Chooses the terms of a text feature: the words, prefixes and pairs of words that occur in the most texts."""

import heapq
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from hedgerow._jit.typing import Array, Int64s
from hedgerow._table.term_matching import MAX_TERM_COUNT, MAX_TERM_LENGTH, normalize_text, pack_normalized_texts

_PREFIX_LENGTH = 4
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, Japanese and Chinese. Korean attaches particles.
UNSPACED_RUN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")


def choose_terms(texts: Sequence[str]) -> tuple[str, ...]:
    """Return the terms that occur in the most of the distinct `texts`, and in at least two. No target is used."""
    non_ascii_texts = itertools.filterfalse(str.isascii, texts)
    unspaced_counts = Counter(itertools.chain.from_iterable(map(_list_unspaced_terms, non_ascii_texts)))
    candidates = (
        (-count, term)
        for term, count in itertools.chain(_count_word_terms(texts), unspaced_counts.items())
        if count > 1 and len(term) <= MAX_TERM_LENGTH and term.isprintable()
    )
    return tuple(sorted(term for _, term in heapq.nsmallest(MAX_TERM_COUNT, list(candidates))))


def _count_word_terms(texts: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield each word, prefix and pair of words that occurs in several `texts`, with the number of those texts."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # A token is a space and the word that follows it, which may be empty. Each text ends with an empty one.
    text_bytes, text_offsets = pack_normalized_texts(texts)
    token_offsets = np.append(np.flatnonzero(text_bytes == ord(" ")), len(text_bytes)).astype(np.int64)
    tokens = pa.LargeStringArray.from_buffers(len(token_offsets) - 1, *map(pa.py_buffer, (token_offsets, text_bytes)))
    encoded_tokens = tokens.dictionary_encode()
    words = encoded_tokens.dictionary
    word_ids = encoded_tokens.indices.to_numpy().astype(np.int64)
    text_ids = np.repeat(np.arange(len(texts)), np.diff(token_offsets.searchsorted(text_offsets)))
    is_word = np.diff(token_offsets) > 1

    ids, counts = _count_texts(word_ids[is_word], text_ids[is_word], len(texts))
    yield from zip((f"{word} " for word in words.take(ids).tolist()), counts, strict=True)

    is_pair = is_word[:-1] & is_word[1:]
    pair_ids = word_ids[:-1][is_pair] * len(words) + word_ids[1:][is_pair]
    ids, counts = _count_texts(pair_ids, text_ids[:-1][is_pair], len(texts))
    pairs = zip(words.take(ids // len(words)).tolist(), words.take(ids % len(words)).tolist(), strict=True)
    yield from zip((f"{first}{second} " for first, second in pairs), counts, strict=True)

    is_alphabetic = pc.utf8_is_alpha(pc.utf8_slice_codeunits(words, 1))
    is_long = pc.greater(pc.utf8_length(words), 1 + _PREFIX_LENGTH)
    has_prefix = np.asarray(pc.and_(is_alphabetic, is_long))[word_ids]
    prefixes = pc.utf8_slice_codeunits(words, 0, 1 + _PREFIX_LENGTH).dictionary_encode()
    prefix_ids = prefixes.indices.to_numpy().astype(np.int64)[word_ids[has_prefix]]
    ids, counts = _count_texts(prefix_ids, text_ids[has_prefix], len(texts))
    yield from zip(prefixes.dictionary.take(ids).tolist(), counts, strict=True)


def _count_texts(term_ids: Int64s, text_ids: Array, text_count: int) -> tuple[Int64s, list[int]]:
    """Return the `term_ids` that occur with several distinct `text_ids`, and with how many."""
    occurrences = np.sort(term_ids * text_count + text_ids)
    sorted_ids = occurrences[np.diff(occurrences, prepend=-1) != 0] // text_count
    ids, counts = np.unique(sorted_ids, return_counts=True)
    return ids[counts > 1], counts[counts > 1].tolist()


def _list_unspaced_terms(text: str) -> set[str]:
    """Return the characters of `text` that are in an unspaced script, where they stand for words, and their pairs."""
    text = normalize_text(text)
    terms: set[str] = set()
    for run in UNSPACED_RUN.findall(text):
        terms.update(run, map("".join, itertools.pairwise(run)))
    # Any other word beside such a run, or beside its punctuation, has no space to delimit it.
    terms.update(re.findall("(?<=[^ -~])[a-z0-9]{2,}", text) if terms else ())
    return terms
