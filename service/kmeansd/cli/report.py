"""A result as a few lines for a person to read."""

from kmeansd.errors import counted
from kmeansd.outputs.wording import percent, printable, rounded, shortened
from kmeansd.result import Column, Result, Segment

_MOST_SEGMENTS = 30
_MOST_COLUMNS = 8


def describe(result: Result) -> str:
    noun = "pixel" if result.palette else "row"
    chosen = " (k chosen automatically)" if result.k_scores else ""
    title = f"{counted(len(result.labels), noun)} in {counted(result.k, 'cluster')}{chosen}"
    lines = [f"{title}, error {rounded(result.error)}", *_columns(result.columns or []), ""]
    lines += _table(result.profile or [], noun)
    if result.metrics:
        scores = (f"{name} {rounded(score)}" for name, score in result.metrics.items() if isinstance(score, float))
        lines += ["", f"Metrics: {', '.join(scores) or 'undefined'}"]
    if result.model:
        lines += ["", f"Saved as {printable(result.model)}"]
    return "\n".join(lines)


def _columns(columns: list[Column]) -> list[str]:
    used = [shortened(each["name"], 32) for each in columns if each["used"]]
    unused = [f"{shortened(each['name'], 32)} ({printable(each['reason'])})" for each in columns if not each["used"]]
    return [f"{title}: {_listed(names)}" for title, names in (("Used", used), ("Left out", unused)) if names]


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_COLUMNS
    return ", ".join(names[:_MOST_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")


def _table(segments: list[Segment], noun: str) -> list[str]:
    """The text comes last, since its width on a screen is unknown."""
    rows = [("cluster", f"{noun}s", "share", "segment")]
    rows += [
        (str(each["cluster"]), f"{each['size']:,}", percent(each["share"]), printable(each["name"]))
        for each in segments[:_MOST_SEGMENTS]
    ]
    width = max(len(size) for _, size, _, _ in rows)
    lines = [f"{cluster:>7}  {size:>{width}}  {share:>5}  {name}" for cluster, size, share, name in rows]
    more = len(segments) - _MOST_SEGMENTS
    return lines + [f"and {counted(more, 'more cluster')}; --json --include profile lists them all"] * (more > 0)
