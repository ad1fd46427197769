"""Where the centres have been: after every iteration for a history, or after a bounded number for a drawing."""

from dataclasses import dataclass, field

from kmeansd_kernels.arrays import Floats


@dataclass(slots=True)
class Waypoint:
    iteration: int  # 0 is the start
    centers: Floats
    distance: float | None = None  # summed over the rows; only a history measures it


@dataclass(slots=True)
class Path:
    waypoints: list[Waypoint] = field(default_factory=list)
    stride: int = 1  # between the iterations that are kept, but for the last

    def add(self, waypoint: Waypoint, most: int | None) -> None:
        """Past `most`, every other one is dropped. The start and the latest always stay."""
        if self.waypoints and self.waypoints[-1].iteration % self.stride:
            self.waypoints.pop()
        if most and len(self.waypoints) >= most:
            self.stride *= 2
            del self.waypoints[1::2]
        self.waypoints.append(waypoint)
