"""Puts findings into words: a short name for each cluster, and a sentence."""

from collections import Counter
from operator import itemgetter
from typing import Literal

import numpy as np

from kmeansd.outputs.profile.findings import Findings
from kmeansd.outputs.wording import format_column, percent, rounded, shortened
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import counted
from kmeansd.schema.result import CommonValue, Trait
from kmeansd_kernels.control import Control

NOTABLE, _CLEAR, _EXTREME = 0.3, 0.5, 1.5  # standard deviations
_MOSTLY = 0.6  # of a cluster's rows
_NAMED_TRAITS, _NAMED_PHRASES, _NAMED_WORDS = 2, 3, 4
_MAX_CODE_LETTERS = 3
_MINUTES_A_DAY = 1440


def describe_level(deviations: float) -> str:
    if abs(deviations) < NOTABLE:
        return "average"
    degree = "very " if abs(deviations) >= _EXTREME else "" if abs(deviations) >= _CLEAR else "slightly "
    return degree + ("high" if deviations > 0 else "low")


def keep_notable(traits: list[Trait]) -> list[Trait]:
    return [each for each in traits if abs(each["deviations"]) >= NOTABLE]


def make_distinct_names(findings: list[Findings], control: Control) -> list[str]:
    """Make short names, and lengthen them only for the clusters that would share one."""
    names = [""] * len(findings)
    for n_extra, with_means in ((0, False), (1, False), (0, True)):
        uses = Counter(names)
        for cluster, name in cancellable(enumerate(names), control):
            if not name or uses[name] > 1:
                names[cluster] = _compose_name(findings[cluster], n_extra, with_means)
    return names


def _compose_name(found: Findings, n_extra: int, with_means: bool) -> str:
    if found.location:
        values = [each for each in found.distinctive_values if each["share"] >= _MOSTLY]
        return ", ".join([f"Around {found.location}", *map(_describe_value, values[:1])])
    traits = (found.traits if with_means else keep_notable(found.traits))[: _NAMED_TRAITS + n_extra]
    # A value that most rows lack is named only where there is little else to say.
    values = [each for each in found.distinctive_values if each["share"] >= _MOSTLY]
    clear = [each for each in traits if abs(each["deviations"]) >= _CLEAR]
    if len(clear) + len(values) >= _NAMED_TRAITS and not (n_extra or with_means):
        traits = clear  # A value that most rows have says more than a slight lean.
    phrases = found.words[: _NAMED_WORDS + n_extra] + [
        _describe_trait(each, with_means)
        for each in sorted(traits, key=itemgetter("column"))  # so that names can be compared at a glance
    ]
    if found.shared_level and not (n_extra or with_means):
        phrases = [f"{found.shared_level} in most columns"]
    if len(phrases) + len(values) < _NAMED_TRAITS or (with_means and not traits):
        values += [each for each in found.distinctive_values if each["share"] < _MOSTLY][:1]
    phrases += map(_describe_value, values[: max(_NAMED_PHRASES + n_extra + with_means - len(phrases), 1)])
    if not phrases and not found.traits and found.examples:
        return f"Like “{found.examples[0]}”"
    name = ", ".join(phrases) or "near the overall average"
    return name if phrases and not traits and name.startswith(_list_columns(values)) else name[0].upper() + name[1:]


def _describe_trait(trait: Trait, with_mean: bool) -> str:
    level = trait["level"].replace("high", "late").replace("low", "early") if "dates" in trait else trait["level"]
    column = "in " * trait["column"].isdigit() + format_column(trait["column"])
    return f"{level} {column}" + (f" ({_format_means(trait)[0]})" if with_mean else "")


def _list_columns(values: list[CommonValue]) -> tuple[str, ...]:
    """A name that opens with a column's own name keeps its spelling."""
    return tuple(f"{each['column']} " for each in values)


def _describe_value(common: CommonValue) -> str:
    """A code or an answer such as "yes" means nothing without its column, which then comes first."""
    value, column = shortened(common["value"], 24), format_column(common["column"])
    adverb = "mostly" if common["share"] >= _MOSTLY else "often"
    is_code = len(value) <= _MAX_CODE_LETTERS or value.lower() in ("true", "false") or not any(map(str.isalpha, value))
    return f"{column} {adverb} {value}" if is_code else f"{adverb} {value} ({column})"


def format_dates(trait: Trait, is_time_of_day: bool) -> list[str]:
    """Write the mean and the overall mean as dates, with their times if they lie close."""
    days = np.array([trait["mean"], trait["overall_mean"]])
    unit: Literal["m", "D"] = "m" if is_time_of_day or np.ptp(days) < 2 else "D"
    texts = np.datetime_as_string((days * _MINUTES_A_DAY).round().astype("datetime64[m]"), unit).tolist()
    return [text[-5:] if is_time_of_day else text.replace("T", " ") for text in texts]


def _format_means(trait: Trait) -> list[str]:
    spread = abs((trait["mean"] - trait["overall_mean"]) / trait["deviations"])
    return trait.get("dates") or [rounded(trait["mean"], spread), rounded(trait["overall_mean"], spread)]


def summarize(found: Findings, size: int, share: float, noun: str) -> str:
    facts = [f"its distinctive words are {', '.join(found.words)}"] if found.words else []
    if found.location:
        facts.append(f"on average {found.mean_distance or '0 km'} from {found.location}")
    facts += [
        "{} averages {} (overall {})".format(format_column(each["column"]), *_format_means(each))
        for each in keep_notable(found.traits)[:3]
        if (each["mean"] > each["overall_mean"]) == (each["deviations"] > 0)  # A wild value may turn a plain mean.
    ]
    facts += [
        f"{format_column(each['column'])} is {shortened(each['value'], 32)} in {percent(each['share'])} "
        f"(overall {percent(each['overall_share'])})"
        for each in found.distinctive_values[: max(4 - len(facts), 2)]
    ]
    if not found.traits and found.examples:
        facts.append(f"a typical row is “{found.examples[0]}”")
    described = "; ".join(facts) or "no column is far from its overall mean"
    return f"{counted(size, noun)} ({percent(share)}): {described}."
