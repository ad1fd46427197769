"""Builds a profile: the figures that set each cluster apart, and a name and a sentence made from them."""

from kmeansd.inputs.source import Picture, Table
from kmeansd.outputs.outcome import AnyOutcome, Outcome
from kmeansd.outputs.palette import list_hex_colors
from kmeansd.outputs.profile.findings import Findings
from kmeansd.outputs.profile.phrases import format_dates, keep_notable, make_distinct_names, summarize
from kmeansd.outputs.profile.places import locate_clusters
from kmeansd.outputs.profile.traits import (
    compute_moments,
    count_blank_rows,
    find_shared_levels,
    find_traits,
    has_plain_means,
    list_directions,
)
from kmeansd.outputs.profile.typical_rows import find_typical_rows
from kmeansd.outputs.wording import row_noun
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import Result, Segment
from kmeansd_kernels.arrays import Floats

SECONDS_PER_SEGMENT = 3e-5  # as measured on one slow core
_ALWAYS_DESCRIBED = 5000  # clusters, however little time is left
_MAX_NAMED = 1000  # for a legend, which shows far fewer


def build_profile(outcome: Outcome[Result]) -> list[Segment]:
    result, prepared, typical = outcome.result, outcome.prepared, find_typical_rows(outcome)
    n_described = int(min(result.k, max(outcome.control.seconds_left / SECONDS_PER_SEGMENT, _ALWAYS_DESCRIBED)))
    if n_described < result.k:
        result.warnings.append(f"The time limit left only the first {n_described:,} clusters described in the profile.")
    findings, means = _examine_clusters(outcome, typical[:n_described])
    names, noun = _choose_names(outcome, findings), row_noun(prepared)
    blanks = count_blank_rows(outcome)
    sizes = (result.sizes - blanks).tolist()
    total, segments = sum(sizes), []
    for cluster, size in cancellable(enumerate(sizes), outcome.control):
        if cluster < n_described:
            found, name = findings[cluster], names[cluster]
            summary = summarize(found, size, size / total, noun)
        else:
            found, name, summary = Findings(), f"Cluster {cluster}", ""
        segment = Segment(
            cluster=cluster,
            name=name if size else "Empty",
            summary=summary,
            size=size,
            share=size / total,
            traits=keep_notable(found.traits),
            common_values=found.common_values,
            typical_rows=typical[cluster],
            examples=found.examples,
        )
        if size and has_plain_means(prepared):
            segment["means"] = means[cluster].tolist()
        if found.example_column:
            segment["example_column"] = found.example_column
        if found.words:
            segment["words"] = found.words
        if prepared.blank_rows is not None:
            segment["blank_rows"] = int(blanks[cluster])
        if result.stability is not None:
            segment["stability"] = float(result.stability[cluster])
        segments.append(segment)
    return segments


def name_clusters(outcome: AnyOutcome) -> list[str]:
    """Name the first clusters, for a legend."""
    no_rows: list[list[int]] = [[]] * min(outcome.result.k, _MAX_NAMED)
    return _choose_names(outcome, _examine_clusters(outcome, no_rows)[0])


def _examine_clusters(outcome: AnyOutcome, typical_rows: list[list[int]]) -> tuple[list[Findings], Floats]:
    """Examine as many clusters as have an entry in `typical_rows`. Return their means as well."""
    moments, findings = compute_moments(outcome), [Findings() for _ in typical_rows]
    described: set[str] = set()
    dates: dict[str, bool] = {}
    if isinstance(table := outcome.prepared.source, Table):
        from kmeansd.outputs.profile import cells, columns  # They load Arrow.

        described = cells.describe_by_cells(table, outcome, moments, typical_rows, findings)
        dates = columns.list_date_features(table, outcome.prepared)
    if outcome.model.metric == "haversine":
        return findings, locate_clusters(outcome, findings)
    directions = list_directions(outcome.prepared)
    for found, traits in zip(findings, find_traits(outcome, moments, len(findings), described), strict=True):
        found.traits = traits
        for trait in (each for each in traits if each["column"] in directions):
            low, high = directions[trait["column"]]
            trait["level"] = trait["level"].replace("low", low).replace("high", high)
        for trait in (each for each in traits if each["column"] in dates):
            trait["dates"] = format_dates(trait, is_time_of_day=dates[trait["column"]])
    for cluster, level in ({} if described or dates else find_shared_levels(moments)).items():
        if cluster < len(findings):
            findings[cluster].shared_level = level
    return findings, moments.means


def _choose_names(outcome: AnyOutcome, findings: list[Findings]) -> list[str]:
    if isinstance(outcome.prepared.source, Picture):
        return list_hex_colors(outcome, len(findings))
    return make_distinct_names(findings, outcome.control)
