"""A result as a few lines for a person to read."""

import numpy as np

from kmeansd.outputs.wording import percent, printable, rounded, shortened
from kmeansd.schema.errors import counted
from kmeansd.schema.result import Column, Prediction, Result

_MAX_SEGMENTS = 30
_MAX_COLUMNS = 8


def describe_result(result: Result) -> str:
    noun = "pixel" if result.palette else "row"
    chosen = " (k chosen automatically)" if result.k_scores else ""
    title = f"{counted(len(result.labels), noun)} in {counted(result.k, 'cluster')}{chosen}"
    lines = [f"{title}, error {rounded(result.error)}", *_columns(result.columns or []), ""]
    segments = [(each["size"], each["name"]) for each in result.profile or []]
    lines += _table(segments, noun, "segment", "--json --include profile")
    if result.metrics:
        scores = (f"{name} {rounded(score)}" for name, score in result.metrics.items() if isinstance(score, float))
        lines += ["", f"Metrics: {', '.join(scores) or 'undefined'}"]
    if result.model:
        lines += ["", f"Saved as {printable(result.model)}"]
    return "\n".join(lines)


def describe_prediction(prediction: Prediction, is_picture: bool) -> str:
    count, noun = len(prediction.labels), "pixel" if is_picture else "row"
    title = f"{counted(count, noun)} labelled with {counted(prediction.k, 'cluster')}"
    sizes = [(size, "") for size in np.bincount(prediction.labels, minlength=prediction.k).tolist()]
    return "\n".join([f"{title}, error {rounded(prediction.error)}", "", *_table(sizes, noun, "", "--json")])


def _columns(columns: list[Column]) -> list[str]:
    used = [shortened(each["name"], 32) for each in columns if each["used"]]
    unused = [f"{shortened(each['name'], 32)} ({printable(each['reason'])})" for each in columns if not each["used"]]
    return [f"{title}: {_listed(names)}" for title, names in (("Used", used), ("Left out", unused)) if names]


def _listed(names: list[str]) -> str:
    more = len(names) - _MAX_COLUMNS
    return ", ".join(names[:_MAX_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")


def _table(clusters: list[tuple[int, str]], noun: str, heading: str, flags_for_all: str) -> list[str]:
    """Of each cluster's size and name. The name comes last, since its width on a screen is unknown."""
    total = sum(size for size, _ in clusters)
    rows = [("cluster", f"{noun}s", "share", heading)]
    rows += [
        (str(cluster), f"{size:,}", percent(size / total), printable(name))
        for cluster, (size, name) in enumerate(clusters[:_MAX_SEGMENTS])
    ]
    width = max(len(size) for _, size, _, _ in rows)
    lines = [f"{cluster:>7}  {size:>{width}}  {share:>5}  {name}".rstrip() for cluster, size, share, name in rows]
    more = len(clusters) - _MAX_SEGMENTS
    return lines + [f"and {counted(more, 'more cluster')}; {flags_for_all} has them all"] * (more > 0)
