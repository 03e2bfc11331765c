"""Converts nested data to a JSON document and back. The container stores the arrays, and the document refers to them.

The data may hold None, booleans, numbers, text, NumPy arrays, dates and durations, and lists, tuples, sets and dicts of
those. A value that JSON cannot represent becomes an object with one key, which starts with a dollar sign.
"""

import datetime as dt
import decimal
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array

type _ArrayEncoder = Callable[[Array], dict[str, Any]]


def encode_document(data: Any, encode_array: _ArrayEncoder) -> bytes:
    """Return `data` as JSON, with ``encode_array(array)`` for each array. Raise a TypeError for a custom object."""
    return json.dumps(_to_json(data, encode_array), allow_nan=False, separators=(",", ":")).encode()


def is_storable(data: Any) -> bool:
    """Return whether `encode_document` accepts `data`."""
    try:
        _to_json(data, lambda _: {})
    except TypeError:
        return False
    return True


def decode_document(document: bytes, array_readers: Mapping[str, Callable[[Any], Array]]) -> Any:
    """Return the data in `document`. `array_readers` has a function for each tag that refers to an array."""
    readers = {**_READERS, **array_readers}

    def decode_object(item: dict[str, Any]) -> Any:
        tag = next(iter(item), "")
        return readers[tag](item[tag]) if tag.startswith("$") else item

    return json.loads(document, object_hook=decode_object)


def _to_json(value: Any, encode_array: _ArrayEncoder) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        return encode_array(value)
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"$float": repr(value)}
        case list():
            return [_to_json(item, encode_array) for item in value]
        case tuple() | range():
            return {"$tuple": _to_json(list(value), encode_array)}
        case set() | frozenset():
            return {"$set": _to_json(sorted(value, key=repr), encode_array)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item, encode_array) for key, item in value.items()}
        case dict():
            return {"$dict": [_to_json(list(pair), encode_array) for pair in value.items()]}
        case np.ndarray():
            return {"$objects": _to_json(value.tolist(), encode_array)}
        case np.random.RandomState():
            return {"$random_state": _to_json(value.get_state(), encode_array)}
        case dt.date():
            return {"$datetime" if isinstance(value, dt.datetime) else "$date": value.isoformat()}
        case dt.timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        case decimal.Decimal():
            return {"$decimal": str(value)}
    if hasattr(value, "__array__"):  # such as a pandas Index of column names
        return _to_json(np.asarray(value), encode_array)
    raise TypeError(f"A model file holds no code or custom objects, so {value!r} cannot be saved. Use pickle.")


def _read_random_state(state: Any) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]) == 624:  # NumPy would read outside the state
        raise ValueError("a random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


_READERS: dict[str, Any] = {
    "$float": float,
    "$tuple": tuple,
    "$set": set,
    "$dict": dict,
    "$objects": lambda items: np.fromiter(items, object),
    "$random_state": _read_random_state,
    "$date": dt.date.fromisoformat,
    "$datetime": dt.datetime.fromisoformat,
    "$timedelta": lambda parts: dt.timedelta(*parts),
    "$decimal": decimal.Decimal,
}
