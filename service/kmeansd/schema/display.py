"""How results, predictions and models show themselves at a prompt and in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from kmeansd.schema.errors import counted

_MAX_LISTED_SIZES = 10
_MAX_CLUSTERS, _MAX_FEATURES, _MAX_WARNINGS = 30, 8, 10
_MAX_NAME_LETTERS, _MAX_SENTENCE_LETTERS = 40, 400

Columns = list[tuple[str, Sequence[Any]]]  # each with its heading


def format_result(result: Any) -> str:
    figures = f"sizes={_list_sizes(result.sizes)}, error={result.error:.4g}, inertia={result.inertia:.6g}"
    return f"Result(k={result.k}, {figures}, iterations={result.iterations}{_list_extras(result)})"


def format_prediction(prediction: Any) -> str:
    figures = f"sizes={_list_sizes(_count_labels(prediction))}, error={prediction.error:.4g}"
    return f"Prediction(rows={len(prediction.labels)}, k={prediction.k}, {figures}{_list_extras(prediction)})"


def render_result(result: Any) -> str:
    """Show each cluster's segment if there is a profile, and otherwise its centroid."""
    rows = counted(len(result.labels), "pixel" if result.palette else "row")
    chosen = " (k chosen automatically)" if result.k_scores else ""
    columns = _tabulate_sizes(result.sizes, "size")
    if result.stability is not None:
        columns.append(("stability", result.stability.round(2)))
    if result.profile:
        columns += [(key, [each[key] for each in result.profile[:_MAX_CLUSTERS]]) for key in ("name", "summary")]
    else:
        columns += _tabulate_centroids(result.centroids, result.features)
    title = f"{rows} in {counted(result.k, 'cluster')}{chosen}, error {result.error:.4g}"
    hint = [] if result.profile else ['These are the centroids. include=["profile"] names and describes the segments.']
    return _render(title, columns, hint + _list_warnings(result))


def render_prediction(prediction: Any) -> str:
    rows, clusters = counted(len(prediction.labels), "row"), counted(prediction.k, "cluster")
    title = f"{rows} labelled with {clusters}, error {prediction.error:.4g}"
    return _render(title, _tabulate_sizes(_count_labels(prediction), "size"), _list_warnings(prediction))


def render_model(model: Any) -> str:
    title = f"Model {model.id}: {counted(model.k, 'cluster')} of {counted(model.columns, 'feature')}, {model.metric}"
    centroids = _tabulate_centroids(np.array(model.centroids[:_MAX_CLUSTERS]), model.features)
    return _render(title, _tabulate_sizes(np.array(model.counts), "weight") + centroids, [])


def _count_labels(prediction: Any) -> Any:
    return np.bincount(prediction.labels, minlength=prediction.k)


def _list_sizes(sizes: Any) -> str:
    return f"[{', '.join(map(str, sizes[:_MAX_LISTED_SIZES]))}{', ...' * (len(sizes) > _MAX_LISTED_SIZES)}]"


def _list_extras(answer: Any) -> str:
    extras = {"model": answer.model, "warnings": len(answer.warnings)}
    return "".join(f", {name}={value!r}" for name, value in extras.items() if value)


def _list_warnings(answer: Any) -> list[str]:
    n_more = len(answer.warnings) - _MAX_WARNINGS
    shown = [f"Warning: {each}" for each in answer.warnings[:_MAX_WARNINGS]]
    return shown + [f"And {counted(n_more, 'more warning')}."] * (n_more > 0)


def _tabulate_sizes(sizes: Any, heading: str) -> Columns:
    shares = sizes / (sizes.sum() or 1)
    return [
        ("cluster", range(len(sizes))),
        (heading, sizes[:_MAX_CLUSTERS]),
        ("share", [f"{share:.1%}" for share in shares[:_MAX_CLUSTERS]]),
    ]


def _tabulate_centroids(centroids: Any, features: list[str] | None) -> Columns:
    n_features = centroids.shape[1]
    columns: Columns = [
        (features[at] if features else f"#{at}", centroids[:_MAX_CLUSTERS, at])
        for at in range(min(n_features, _MAX_FEATURES))
    ]
    if n_features > _MAX_FEATURES:
        columns.append((f"{n_features - _MAX_FEATURES:,} more", "…" * _MAX_CLUSTERS))
    return columns


def _render(title: str, columns: Columns, notes: list[str]) -> str:
    headings, cells = zip(*columns, strict=True)
    head = _wrap_each("th", headings, _MAX_NAME_LETTERS)
    body = "".join(f"<tr>{_wrap_each('td', row)}</tr>" for row in zip(*cells, strict=False))
    n_more = len(cells[0]) - _MAX_CLUSTERS
    notes = [f"And {counted(n_more, 'more cluster')}."] * (n_more > 0) + notes
    # The classes keep a notebook from typesetting users' text between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{_wrap_each("strong", [title])}'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{_wrap_each('p', notes)}</div>"
    )


def _wrap_each(tag: str, values: Iterable[Any], max_letters: int = _MAX_SENTENCE_LETTERS) -> str:
    """Everything that is shown passes through here, and is escaped."""
    texts = (each if isinstance(each, str) else _format_number(each) for each in values)
    shortened = (text if len(text) <= max_letters else text[: max_letters - 1] + "…" for text in texts)
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in shortened)


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:,.6g}"
