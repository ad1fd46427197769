"""Reads dates and times as one number: days since 1970-01-01, with the time of day as a fraction."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import is_text, trim_to_null
from kmeansd_kernels.arrays import Floats

ISO_FORMAT = "%Y %m %d"
# Separators are read as spaces. Short years go first, since %Y takes them too. The last format is a bare time.
_FORMATS = (
    *("%d %m %y", "%m %d %y", "%d %b %y", "%b %y"),
    *(ISO_FORMAT, "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %m", "%b %Y", ""),
)
_TIME = r"(?i)T?(?P<hour>\d\d?):(?P<minute>\d\d):?(?P<second>(?:\d\d(?:\.\d+)?)?) ?(?P<half>(?:[ap]m)?).*"
_SECONDS_A_DAY = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def list_fitting_formats(cells: pa.Array) -> list[str]:
    """Return the formats that read the most cells, with the day first where that is a toss-up; none if none reads."""
    counts = {each: np.isfinite(_parse_text(cells, each)).sum() for each in _FORMATS}
    best = [each for each, count in counts.items() if count == max(counts.values()) > 0]
    return [each for each in best if "%y" in each] or best


def to_days(cells: pa.Array, date_format: str) -> Floats:
    """Give NaN for a blank, and infinity for a damaged cell. A year-first date is read whatever the format."""
    if is_text(cells.type):
        distinct = trim_to_null(cells).dictionary_encode()
        days = _parse_text(distinct.dictionary, date_format)
        days = np.where(np.isnan(days), _parse_text(distinct.dictionary, ISO_FORMAT), days)
        days = np.append(np.where(np.isnan(days), np.inf, days), np.nan)
        by_row: Floats = days[np.asarray(distinct.indices.fill_null(-1))]
        return by_row
    if pa.types.is_date(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.timestamp("ms"), safe=False)
    ticks = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).to_numpy(zero_copy_only=False)
    in_days: Floats = ticks / (_TICKS_A_SECOND[cells.type.unit] * _SECONDS_A_DAY)
    return in_days


def _parse_text(cells: pa.Array, date_format: str) -> Floats:
    """Give NaN where the format does not fit. A time zone is ignored."""
    time = pc.extract_regex(cells, _TIME)
    hour, minute, second = (
        np.asarray(pc.utf8_lpad(pc.struct_field(time, name).fill_null(""), 1, "0").cast(pa.float64()))
        for name in ("hour", "minute", "second")
    )
    half = pc.utf8_lower(pc.struct_field(time, "half").fill_null("")).to_numpy(zero_copy_only=False)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    date = pc.replace_substring_regex(pc.replace_substring_regex(cells, _TIME, ""), r"[-/., ]+", " ")
    date = pc.utf8_trim_whitespace(date)
    if date_format:
        days = to_days(pc.strptime(date, date_format, "s", error_is_null=True), date_format)
    else:
        days = np.where(np.asarray(pc.equal(date, "")), 0, np.nan)
    with_time: Floats = days + (3600 * hour + 60 * minute + second) / _SECONDS_A_DAY
    return with_time
