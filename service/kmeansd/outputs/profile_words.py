"""A profile's figures as a name and a sentence for each cluster."""

from collections import Counter
from operator import itemgetter

from kmeansd.outputs.wording import percent, rounded, shortened, spoken
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import counted
from kmeansd.schema.result import CommonValue, Segment, Trait
from kmeansd_kernels.control import Control

_NAMED_TRAITS = 2
_NOTABLE, _CLEAR, _EXTREME = 0.3, 0.5, 1.5  # standard deviations
_MOSTLY, _CLEAR_EXCESS = 0.6, 0.2  # shares of a cluster's rows


def level_of(deviations: float) -> str:
    if abs(deviations) < _NOTABLE:
        return "average"
    degree = "very " if abs(deviations) >= _EXTREME else "" if abs(deviations) >= _CLEAR else "slightly "
    return degree + ("high" if deviations > 0 else "low")


def notable(traits: list[Trait]) -> list[Trait]:
    return [each for each in traits if abs(each["deviations"]) >= _NOTABLE]


def distinct_names(traits: list[list[Trait]], common: list[list[CommonValue]], control: Control) -> list[str]:
    """Short names, made longer only for the clusters that would share one."""
    names = [""] * len(traits)
    for count, with_means in ((_NAMED_TRAITS, False), (_NAMED_TRAITS + 1, False), (_NAMED_TRAITS, True)):
        uses = Counter(names)
        for cluster, name in cancellable(enumerate(names), control):
            if not name or uses[name] > 1:
                named = traits[cluster] if with_means else notable(traits[cluster])
                names[cluster] = _name(named[:count], common[cluster], with_means)
    return names


def _name(traits: list[Trait], common: list[CommonValue], with_means: bool) -> str:
    phrases = [
        f"{each['level']} {spoken(each['column'])}" + (f" ({_figures(each)[0]})" if with_means else "")
        for each in sorted(traits, key=itemgetter("column"))  # so that names can be compared at a glance
    ]
    phrases += [f"mostly {shortened(each['value'], 24)} ({spoken(each['column'])})" for each in _telling(common)[:1]]
    name = ", ".join(phrases) or "near the overall average"
    return name[0].upper() + name[1:]


def _telling(common: list[CommonValue]) -> list[CommonValue]:
    return [each for each in common if each["share"] >= max(_MOSTLY, each["overall_share"] + _CLEAR_EXCESS)]


def _figures(trait: Trait) -> tuple[str, str]:
    spread = (trait["mean"] - trait["overall_mean"]) / trait["deviations"]
    return rounded(trait["mean"], spread), rounded(trait["overall_mean"], spread)


def summary_of(segment: Segment, noun: str) -> str:
    facts = [
        "{} averages {} (overall {})".format(spoken(each["column"]), *_figures(each)) for each in segment["traits"][:3]
    ]
    facts += [
        f"{spoken(each['column'])} is {shortened(each['value'], 32)} in {percent(each['share'])} "
        f"(overall {percent(each['overall_share'])})"
        for each in _telling(segment["common_values"])[:2]
    ]
    described = "; ".join(facts) or "no column is far from its overall mean"
    return f"{counted(segment['size'], noun)} ({percent(segment['share'])}): {described}."
