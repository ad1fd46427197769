"""The summaries that `kmeansd fit` and `kmeansd predict` print."""

import numpy as np

from kmeansd.outputs.wording import percent, printable, rounded, shortened
from kmeansd.schema.errors import counted
from kmeansd.schema.result import Cap, Prediction, Result, Segment

MAX_SEGMENTS = 30
_MAX_COLUMNS = 8
_MAX_LISTED_LETTERS = 45


def describe_result(result: Result) -> str:
    noun, profile = "pixel" if result.palette else "row", result.profile or []
    sizes, has_stability = [each["size"] for each in profile], result.stability is not None
    chosen = " (k chosen automatically)" if result.k_scores else ""
    error = rounded(result.error) + " km" * (result.metric == "haversine")
    lines = [f"{counted(sum(sizes), noun)} in {counted(result.k, 'cluster')}{chosen}, error {error}"]
    if n_blank := len(result.labels) - sum(sizes):
        lines.append(f"Counted apart: {counted(n_blank, noun)} with nothing but blanks")
    lines += [*_describe_preparation(result), ""]
    heading = "stability  " * has_stability + "segment"
    texts = list(map(_describe_segment, profile[:MAX_SEGMENTS]))
    lines += _format_table(sizes, texts, noun, heading, "--json --include profile")
    if result.metrics:
        scores = (f"{name} {rounded(score)}" for name, score in result.metrics.items() if isinstance(score, float))
        lines += ["", f"Metrics: {', '.join(scores) or 'undefined'}"]
    if result.model:
        lines += ["", f"Saved as {printable(result.model)}"]
    return "\n".join(lines)


def describe_prediction(prediction: Prediction, is_picture: bool) -> str:
    count, noun = len(prediction.labels), "pixel" if is_picture else "row"
    title = f"{counted(count, noun)} labelled with {counted(prediction.k, 'cluster')}"
    sizes = np.bincount(prediction.labels, minlength=prediction.k).tolist()
    return "\n".join(
        [
            f"{title}, error {rounded(prediction.error)}",
            *_describe_anomalies(prediction, noun),
            "",
            *_format_table(sizes, [""] * MAX_SEGMENTS, noun, "", "--json"),
        ]
    )


def _describe_anomalies(prediction: Prediction, noun: str) -> list[str]:
    if (scores := prediction.anomaly_scores) is None:
        return []
    n_above, highest = int(np.count_nonzero(scores > 1)), int(scores.argmax())
    return [
        f"Anomaly scores above 1: {counted(n_above, noun)}; highest {rounded(scores[highest])}, "
        f"in {noun} {highest} (counted from 0)"
    ]


def _describe_segment(segment: Segment) -> str:
    """Typical rows are shown where they are texts or names, since an id tells a reader nothing."""
    text, examples = printable(segment["name"]), segment["examples"]
    if "words" in segment and examples:
        text += f": “{examples[0]}”"
    elif examples and examples[0] not in text and not any(map(str.isdigit, "".join(examples))):
        listed = ", ".join(examples)
        text += f"; such as {listed if len(listed) <= _MAX_LISTED_LETTERS else examples[0]}"
    return f"{segment['stability']:9.2f}  {text}" if "stability" in segment else text


def _describe_preparation(result: Result) -> list[str]:
    columns = result.columns or []
    logs, caps = (result.scaling.get("logs", []), result.scaling.get("caps", [])) if result.scaling else ([], [])
    unused = [each for each in columns if not each["used"]]
    names = {
        "Used": [_shorten(each["name"]) for each in columns if each["used"]],
        "Left out": [f"{_shorten(each['name'])} ({printable(each['reason'])})" for each in unused],
        "On a log scale": [_shorten(each["feature"]) for each in logs],
        "Capped": list(map(_describe_cap, caps)),
    }
    return [f"{title}: {_join_names(listed)}" for title, listed in names.items() if listed]


def _describe_cap(cap: Cap) -> str:
    ends = (("from", cap["low"]), ("up to", cap["high"]))
    return f"{_shorten(cap['feature'])} ({' '.join(f'{word} {end:.6g}' for word, end in ends if end is not None)})"


def _shorten(name: str) -> str:
    return shortened(name, 32)


def _join_names(names: list[str]) -> str:
    more = len(names) - _MAX_COLUMNS
    return f"{', '.join(names[:_MAX_COLUMNS])} and {more:,} more" if more > 1 else ", ".join(names)


def _format_table(sizes: list[int], texts: list[str], noun: str, heading: str, flags_for_all: str) -> list[str]:
    """Tabulate each cluster's size and text. The text comes last, since its width on a screen is unknown."""
    total = sum(sizes)
    rows = [("cluster", f"{noun}s", "share", heading)]
    rows += [
        (str(cluster), f"{size:,}", percent(size / total), text)
        for cluster, (size, text) in enumerate(zip(sizes, texts, strict=False))
    ]
    width = max(len(size) for _, size, _, _ in rows)
    lines = [f"{cluster:>7}  {size:>{width}}  {share:>5}  {name}".rstrip() for cluster, size, share, name in rows]
    more = len(sizes) - MAX_SEGMENTS
    return lines + [f"and {counted(more, 'more cluster')}; {flags_for_all} has them all"] * (more > 0)
