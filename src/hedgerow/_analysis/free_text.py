"""Distinguishes free text, such as reviews, from names and codes."""

import string
from collections.abc import Sequence

import numpy as np

from hedgerow._features.vocabulary import UNSPACED_RUN

_SAMPLE_SIZE = 200
_MIN_WORD_COUNT = 8
_MIN_LOWER_CASE_WORD_COUNT = 3  # the words of a name are capitalized, and those of a code have digits
_CHARACTERS_PER_UNSPACED_WORD = 2


def sample_texts(levels: Sequence[object]) -> list[str]:
    """Return evenly spaced items of `levels`, as stripped text."""
    return [str(level).strip() for level in levels[:: len(levels) // _SAMPLE_SIZE + 1]]


def is_free_text(levels: Sequence[object]) -> bool:
    """Return whether the distinct `levels` of a column are, on average, phrases or sentences."""
    texts = sample_texts(levels)
    if np.mean([len(text.split()) for text in texts]) >= _MIN_WORD_COUNT:
        return True
    return bool(np.mean([_count_lower_case_words(text) for text in texts]) >= _MIN_LOWER_CASE_WORD_COUNT)


def _count_lower_case_words(text: str) -> float:
    """Return the number of words of `text` that have only lower-case letters, or are in a script without spaces."""
    unspaced_character_count = sum(map(len, UNSPACED_RUN.findall(text)))
    words = [word.strip(string.punctuation) for word in UNSPACED_RUN.sub(" ", text).split()]
    spaced_word_count = sum(word.isalpha() and word == word.lower() for word in words)
    return spaced_word_count + unspaced_character_count / _CHARACTERS_PER_UNSPACED_WORD
