"""What is found out about one cluster, before it is put into words."""

from dataclasses import dataclass, field

from kmeansd.schema.result import CommonValue, Trait


@dataclass(slots=True)
class Findings:
    """Each list has the strongest first."""

    traits: list[Trait] = field(default_factory=list)
    shared_level: str | None = None  # where nearly all the features are high, or nearly all low
    location: str | None = None  # of a cluster of places on the globe
    mean_distance: str | None = None  # of its rows from there
    common_values: list[CommonValue] = field(default_factory=list)
    distinctive_values: list[CommonValue] = field(default_factory=list)  # far commoner here than overall
    words: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    example_column: str | None = None
