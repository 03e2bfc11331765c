"""Calendar features: the parts of each date, and the days between two dates."""

import itertools
from dataclasses import replace

import numpy as np

from hedgerow._features.sample import FeatureSample
from hedgerow._features.time_zones import convert_to_local_time
from hedgerow._table.expressions import ColumnValue, DerivedFeature, FeatureExpression, share_equally

_SECONDS_PER_DAY = 86_400
_DAYS_PER_ERA = 146_097  # the Gregorian calendar repeats every 400 years
_DAYS_FROM_YEAR_ZERO_MARCH_TO_EPOCH = 719_468
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MAX_PAIRED_DATE_COUNT = 6


def make_calendar_features(sample: FeatureSample, is_for_trees: bool) -> list[DerivedFeature]:
    """Return the calendar features that vary in `sample`.

    A tree can cut an ordered hour, weekday or month anywhere. Unless `is_for_trees` they are categories, because
    their effects are not linear.
    """
    schema = sample.schema
    features = []
    dates = [column for column in sample.columns if schema.get_column(column).kind == "date"]
    times = [column for column in sample.columns if schema.get_column(column).kind == "time" and not is_for_trees]
    levels_by_part: dict[str, dict[int, object]] = {"weekday": dict(enumerate(_WEEKDAYS))}
    if not is_for_trees:
        levels_by_part |= {"hour": {hour: hour for hour in range(24)}, "month": dict(enumerate(_MONTHS, 1))}
    for column in dates + times:
        parts = _split_date(ColumnValue(column), schema.get_column(column).time_zone)
        for part, expression in parts.items():
            levels = levels_by_part.get(part, {})
            name = f"{part}({schema.labels[column]})"
            shares = share_equally(column)
            feature = DerivedFeature(name, "calendar", expression, shares)
            if levels:
                feature = replace(feature, keys=tuple(levels), levels=tuple(levels.values()), is_ordered=is_for_trees)
            features.append(feature)
    if is_for_trees and sample.allows_interactions:  # a linear model already spans every difference
        features += _make_date_differences(sample, dates[:_MAX_PAIRED_DATE_COUNT])
    values = sample.evaluate(features)
    is_varying = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
    return list(itertools.compress(features, is_varying))


def _make_date_differences(sample: FeatureSample, dates: list[int]) -> list[DerivedFeature]:
    """Return the days between each pair of `dates`, unless only one of the two has a time zone."""
    schema = sample.schema
    features = []
    for start, end in itertools.combinations(dates, 2):
        if bool(schema.get_column(start).time_zone) == bool(schema.get_column(end).time_zone):
            name = f"days({schema.labels[end]} - {schema.labels[start]})"
            days = (ColumnValue(end) - ColumnValue(start)) / _SECONDS_PER_DAY
            features.append(DerivedFeature(name, "calendar", days, share_equally(start, end)))
    return features


def _split_date(value: FeatureExpression, time_zone: str | None) -> dict[str, FeatureExpression]:
    """Return the calendar parts of `value`, in seconds since 1970, on the wall clock of `time_zone`.

    All the arithmetic is on integers. Years are counted from 1 March, so that a leap day is the last of its year, and
    the month lengths from there follow a pattern of 153 days in 5 months.
    """
    seconds: FeatureExpression = value // 1
    if time_zone:
        seconds = convert_to_local_time(seconds, time_zone)
    days = seconds // _SECONDS_PER_DAY
    day_of_era = (days + _DAYS_FROM_YEAR_ZERO_MARCH_TO_EPOCH) % _DAYS_PER_ERA
    leap_day_estimate = day_of_era // 1460 - day_of_era // 36_524 + day_of_era // 146_096
    year_of_era = (day_of_era - leap_day_estimate) // 365
    leap_day_count = _count_leap_days(year_of_era)
    days_since_march = day_of_era - year_of_era * 365 - leap_day_count
    months_since_march = (days_since_march * 5 + 2) // 153
    previous_leap_day = leap_day_count - _count_leap_days(year_of_era - 1)  # 1 if the February before had 29 days
    is_next_year = months_since_march // 10  # 1 in January and February
    return {
        "hour": (seconds - days * _SECONDS_PER_DAY) // 3600,
        "weekday": (days + 3) % 7,  # 1 January 1970 was a Thursday
        "day": days_since_march - (months_since_march * 153 + 2) // 5 + 1,
        "month": months_since_march + 3 - is_next_year * 12,
        "day_of_year": days_since_march + previous_leap_day + 60 - is_next_year * (previous_leap_day + 365),
    }


def _count_leap_days(year: FeatureExpression) -> FeatureExpression:
    """Return the number of leap days from 1 March of year 0 to 1 March of `year`."""
    return year // 4 - year // 100 + year // 400
