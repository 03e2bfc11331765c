"""The UTC offsets of a time zone as a table, which a model stores.

Its predictions then do not depend on the time zone database of the machine, the SQL engine or the ONNX runtime.
"""

import bisect
import datetime as dt
import functools
import itertools
import re

from hedgerow._table.expressions import FeatureExpression, StepFunction

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# Earlier and later times keep the offset that applies at these limits.
_FIRST_SECOND = int(dt.datetime(1900, 1, 1, tzinfo=dt.UTC).timestamp())
_LAST_SECOND = int(dt.datetime(2100, 1, 1, tzinfo=dt.UTC).timestamp())
_PROBE_INTERVAL_SECONDS = 6 * 86_400  # no zone has had a shorter period between two transitions


def convert_to_local_time(seconds: FeatureExpression, time_zone: str) -> FeatureExpression:
    """Return the wall-clock time in `time_zone` of the UTC `seconds`."""
    transitions, offsets = _list_offsets(time_zone)
    return seconds + (StepFunction((seconds,), transitions, offsets) if transitions else offsets[0])


@functools.lru_cache(16)
def _list_offsets(time_zone: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the seconds at which the offset of `time_zone` changes, and the offsets before, between and after them."""
    zone = open_time_zone(time_zone)

    def get_offset(second: int) -> float:
        offset = (_EPOCH + dt.timedelta(seconds=second)).astimezone(zone).utcoffset()
        assert offset is not None
        return offset.total_seconds()

    probes = [(second, get_offset(second)) for second in range(_FIRST_SECOND, _LAST_SECOND, _PROBE_INTERVAL_SECONDS)]
    transitions = []
    offsets = [probes[0][1]]
    for (start, old_offset), (stop, new_offset) in itertools.pairwise(probes):
        if new_offset != old_offset:
            delay = bisect.bisect_left(range(start, stop), True, key=lambda second: get_offset(second) != offsets[-1])
            transitions.append(float(start + delay))
            offsets.append(new_offset)
    return tuple(transitions), tuple(offsets)


@functools.lru_cache(16)
def open_time_zone(name: str) -> dt.tzinfo:
    """Return the time zone that a column's dtype calls `name`: an IANA key, or a fixed offset such as "+02:00".

    A zone that has neither, such as dateutil's local one, is taken as UTC.
    """
    import pyarrow as pa

    # pandas prints a fixed offset as "UTC+02:00", and a dateutil zone as the path of its file.
    arrow_name = re.sub(r"^UTC(?=[+-])|^tzfile\('(.*zoneinfo/)?|'\)$", "", name).replace("tzutc()", "UTC")
    try:
        zone = pa.scalar(0, pa.timestamp("s", arrow_name)).as_py().tzinfo
    except pa.ArrowException, KeyError:
        return dt.UTC
    return zone
