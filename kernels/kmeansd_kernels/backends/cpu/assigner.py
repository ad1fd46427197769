"""The state that lasts from one assignment to the next, and the choice of a filter."""

import time

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.cpu.driver import OUTCOME, Filter, Stepping, prepare_pass, run_passes
from kmeansd_kernels.backends.cpu.hamerly_float32 import HamerlyFloat32
from kmeansd_kernels.backends.cpu.hamerly_int16 import HamerlyInt16
from kmeansd_kernels.backends.cpu.int16 import QuantizedCache, new_cache
from kmeansd_kernels.backends.cpu.passes import RECHECK_COUNTS, Pass
from kmeansd_kernels.backends.cpu.transform import choose_transform, move_centers, new_centers
from kmeansd_kernels.backends.cpu.yinyang import Yinyang
from kmeansd_kernels.backends.interface import Steps, Totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import MANHATTAN
from kmeansd_kernels.native.parallel import part_count, run_parts
from kmeansd_kernels.native.reader import Reader, make_reader
from kmeansd_kernels.native.sums import apply_changes, new_sums, recompute_sums, renumber_labels, update_origins
from kmeansd_kernels.tuning import cpu as tuning
from kmeansd_kernels.tuning import fresh_pass


def choose_filter(n_features: int, k: int, metric: int) -> type[Filter]:
    if metric == MANHATTAN:  # The int16 filters work by dot products.
        return HamerlyFloat32
    if tuning.prefers_yinyang(n_features, k):
        return Yinyang
    return HamerlyInt16 if tuning.prefers_int16(n_features, k) else HamerlyFloat32


class Assigner:
    """Assigns a fixed number of rows to a fixed number of centres. Filters agree, so it may change filter midway."""

    def __init__(self, points: DenseMatrix, reader: Reader, centers: Floats, metric: int, control: Control) -> None:
        self._points, self._metric, self._control = points, metric, control
        self.labels = np.full(reader.rows, -1, np.int32)
        self.centers = new_centers(len(centers), reader)
        self._transform = choose_transform(points, reader, centers)
        self._sums = new_sums(reader, len(centers), points.origin_spacing)
        self._cycles_per_pass = reader.rows * (40 + reader.n_features * (1.5 + len(centers) / 24))  # a first guess
        self._preferred = choose_filter(reader.n_features, len(centers), metric)
        waits = self._preferred is HamerlyInt16 and reader.n_features < tuning.MIN_FEATURES_TO_START_IN_INT16
        self._filter_type = HamerlyFloat32 if waits else self._preferred
        self._no_cache = new_cache(0, reader.n_features, control.resources)
        self._stale_bounds = False
        self._drop_filter()

    def suits(self, reader: Reader, centers: Floats) -> bool:
        return len(self.labels) == reader.rows and len(self.centers.exact) == len(centers)

    def reset(self) -> None:
        """Prepare for other rows."""
        self.labels.fill(-1)
        self._sums.clear()
        self._drop_filter()

    def renumber(self, order: Indices) -> None:
        """Keep the bounds valid, now that centre i is the one that was `order[i]`."""
        renumber_labels(self.labels, order.argsort())
        for by_cluster in (*self.centers, self._sums.totals, self._sums.peaks, self._sums.origins):
            if len(by_cluster):
                by_cluster[:] = by_cluster[order]
        if self._filter:
            self._filter.renumber(order)

    def assign(
        self, reader: Reader, centers: Floats, max_steps: int = 0, min_shift: float = 0.0, guesses: Labels | None = None
    ) -> Steps:
        """Assign the rows, and take Lloyd steps as `Rows.lloyd_steps` describes. Only Yinyang uses guessed labels."""
        was_assigned, spacing = bool(self.labels[0] >= 0), self._points.origin_spacing
        origins_moved = update_origins(self._sums, centers, spacing)
        state, current = self._prepare(reader, plain(centers), was_assigned)
        if guesses is not None and current.fresh and isinstance(state, Yinyang):
            state = self._take_guesses(state, current, guesses)
        # Only Python can end a fresh pass, change the filter or move an origin.
        if current.fresh or self._filter_type is not self._preferred or spacing:
            max_steps = 0
        stepping = Stepping(centers.copy() if max_steps else plain(centers), max_steps, min_shift, np.zeros(1, OUTCOME))
        n_tied = self._run(state, current, stepping)
        n_steps, n_moved_in_kernel, out_of_range = stepping.outcome.item()
        if out_of_range:
            return self.assign(reader, stepping.centers)._replace(n_steps=n_steps)

        sums, weights, n_moved, lost_precision = apply_changes(self._sums, reader.n_features)
        n_moved += n_moved_in_kernel
        if lost_precision or (origins_moved and was_assigned):
            sums, weights = recompute_sums(reader, self._sums, self.labels, self._control)
        # Once most rows have moved, as after a restart, Yinyang's groups no longer fit and bounds are worth little.
        self._stale_bounds = was_assigned and 2 * n_moved > reader.rows
        keeps_moving = was_assigned and n_moved > tuning.MIN_MOVED_SHARE_FOR_INT16 * reader.rows
        if keeps_moving and self._filter_type is not self._preferred:
            self._filter_type = self._preferred
            self._drop_filter()
        return Steps(stepping.centers, Totals(sums, weights, n_moved, n_tied, spacing), n_steps)

    def _drop_filter(self) -> None:
        self._filter: Filter | None = None
        self._cache: QuantizedCache = self._no_cache

    def _prepare(self, reader: Reader, centers: Floats, was_assigned: bool) -> tuple[Filter, Pass]:
        if not move_centers(self.centers, centers, self._transform, self._metric):
            self._transform = choose_transform(self._points, reader, centers)
            move_centers(self.centers, centers, self._transform, self._metric)
            self._drop_filter()
        fresh, resources = self._filter is None or self._stale_bounds, self._control.resources
        self._filter = self._filter or self._filter_type.create(reader.rows, reader.n_features, len(centers), resources)
        # Rows that may be assigned only once are not worth caching.
        if was_assigned and self._cache is self._no_cache and self._filter_type is not HamerlyFloat32:
            self._cache = new_cache(reader.rows, reader.n_features, resources)
        rechecks = np.zeros(1, RECHECK_COUNTS)
        current = Pass(
            reader, self._transform, self._cache, self.centers, self._sums, self.labels, rechecks, self._metric, fresh
        )
        prepare_pass(self._filter, current)
        return self._filter, current

    def _take_guesses(self, state: Yinyang, current: Pass, guesses: Labels) -> Yinyang:
        """Give the filter the guesses, and the centres' own bounds. A pass over the centres as rows makes those."""
        n_rows, k, n_features = len(self.labels), len(self.centers.exact), current.reader.n_features
        are_labels = len(guesses) == n_rows and 0 <= guesses.min() <= guesses.max() < k
        if not are_labels or n_rows < fresh_pass.MIN_ROWS_PER_CENTER_FOR_GUESSES * k:
            return state
        centers, zeros = plain(self.centers.exact[:, :n_features]), np.zeros(n_features)
        no_weights = np.zeros(k)  # This keeps them out of the cluster sums.
        matrix = DenseMatrix(centers, no_weights, zeros, zeros + 1, None, zeros, zeros, zeros)
        of_centers, labels = state.with_rows(k), np.full(k, -1, np.int32)
        over_centers = current._replace(
            reader=make_reader(matrix),
            transform=current.transform._replace(from_float32=False),
            cache=self._no_cache,
            labels=labels,
            rechecks=np.zeros(1, RECHECK_COUNTS),
        )
        arguments = of_centers, over_centers, Stepping(centers, 0, 0.0, np.zeros(1, OUTCOME))
        cycles = self._cycles_per_pass * k / n_rows
        run_parts(run_passes, k, part_count(k, n_features, 8), cycles, self._control, *arguments)
        # A centre's bounds leave out its label, so they serve only if that is itself. A repeated centre's is not.
        if not np.array_equal(labels[labels], labels):
            return state
        return state._replace(guesses=labels[guesses], center_bounds=of_centers.lower)

    def _run(self, state: Filter, current: Pass, stepping: Stepping) -> int:
        """Run the passes, and learn from their cost. Return about how many rows were tied in the last one."""
        n_rows, (k, n_features) = len(self.labels), stepping.centers.shape
        began, n_parts = time.perf_counter(), len(self._sums.changes)
        cycles = self._cycles_per_pass * (stepping.max_steps + 1)
        n_threads = run_parts(run_passes, n_rows, n_parts, cycles, self._control, state, current, stepping)
        n_passes = stepping.outcome["n_steps"].item() + 1
        self._cycles_per_pass = (time.perf_counter() - began) * n_threads * tuning.CYCLES_PER_SECOND / n_passes
        n_tied, n_distances = current.rechecks.item()
        in_int16 = self._filter_type is not HamerlyFloat32
        if in_int16 and tuning.int16_is_too_coarse(n_rows, n_features, k, n_distances / n_passes):
            self._preferred = self._filter_type = HamerlyFloat32
            self._drop_filter()
        return int(n_tied)
