"""Distances are symmetric: where most rows of one group are paired with another and back, each is computed once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xclust._arrays.tiles import each_tile, slices
from xclust._engines.cpu.base.vectors import LANES
from xclust._engines.cpu.pairs.kernels import N_RESULTS, NORM, VALUE
from xclust._engines.groups import Groups, Pairs

_MOST_GROUPS = 256  # which bounds the table of links
_OVERHEAD = 1.3  # the time for a distance that is added up both ways, over that for one way
_TILE_DISTANCES = 2**23  # some milliseconds of work
_LEAST_TILE_ROWS = 4 * LANES  # so that adding a tile's sums for the members costs little beside computing them


class Links(NamedTuple):
    """Pairs of groups (A, B) with a slot for each row of A against B. With each link, (B, A) is there too."""

    starts: dict[tuple[int, int], int]  # the first slot of each link
    rows: np.ndarray  # of every slot
    targets: np.ndarray  # its group B
    found: np.ndarray  # the positions of the listed pairs that have a slot
    places: np.ndarray  # their slots

    @classmethod
    def among(cls, pairs: Pairs, groups: Groups, n_rows: int, least_size: float) -> "Links | None":
        """The links that are cheaper than the listed pairs that they cover."""
        large = np.flatnonzero(groups.sizes >= max(least_size, groups.sizes.sum() / _MOST_GROUPS))
        if groups.rows is None or not len(large):
            return None
        # All other groups share the last number.
        sizes = np.append(groups.sizes[large], 0)
        side = len(large) + 1
        numbers = np.full(len(groups.sizes), side - 1)
        row_numbers = np.full(n_rows, side - 1)
        numbers[large] = np.arange(len(large))
        row_numbers[groups.rows] = np.repeat(numbers, groups.sizes)
        links = side * row_numbers[pairs.rows] + np.repeat(numbers, pairs.counts)
        listed = np.bincount(links, minlength=side**2).reshape(side, side) * sizes
        whole = np.outer(sizes, sizes)
        pays = (listed + listed.T > _OVERHEAD * whole) & (whole > 0)
        if not pays.any():
            return None

        lengths = (pays * sizes[:, None]).ravel()
        firsts = np.cumsum(lengths) - lengths
        (sources, targets) = large[np.argwhere(pays).T]
        starts = groups.starts
        ranks = np.empty(n_rows, np.int64)
        ranks[groups.rows] = np.arange(len(groups.rows)) - np.repeat(starts, groups.sizes)
        rows = np.concatenate([groups.rows[starts[group] :][: groups.sizes[group]] for group in sources])
        found = np.flatnonzero(pays.ravel()[links])
        return cls(
            dict(zip(zip(sources.tolist(), targets.tolist(), strict=True), firsts[pays.ravel()].tolist(), strict=True)),
            rows,
            np.repeat(targets, groups.sizes[sources]),
            found,
            firsts[links[found]] + ranks[pairs.rows[found]],
        )

    def measure(
        self, groups: Groups, run: Callable[[np.ndarray, np.ndarray], np.ndarray], scratch_bytes: int
    ) -> np.ndarray:
        """The kernel's results for all slots; NORM is NaN for the mirrored ones. `run(jobs, mirrored)` calls it."""
        starts = groups.starts.tolist()
        sizes = groups.sizes.tolist()
        tiles = [
            (source, target, rows)
            for source, target in self.starts
            if source <= target
            for rows in slices(sizes[source], max(_TILE_DISTANCES // sizes[target] // LANES * LANES, _LEAST_TILE_ROWS))
        ]

        totals = np.zeros((N_RESULTS, len(self.rows)))
        totals[NORM] = np.nan

        def measure_tile(tile: tuple[int, int, slice]) -> np.ndarray:
            """Adds the results of its rows, and returns its part of those of the members."""
            source, target, rows = tile
            panels = starts[source] + np.arange(rows.start, rows.stop, LANES)
            counts = np.minimum(starts[source] + rows.stop - panels, LANES)
            firsts = np.maximum(panels, starts[target])  # within one group, earlier panels have seen to the rest
            jobs = np.stack(np.broadcast_arrays(panels, counts, firsts, starts[target] + sizes[target], target), axis=1)
            mirrored = np.zeros((NORM, sizes[target]))
            results = run(jobs, mirrored)
            own = totals[:, self.starts[source, target] :][:, rows]
            own[:NORM] += results[:NORM]
            own[NORM] = results[NORM]
            if np.isnan(results[VALUE]).any():  # a panel was given up before it had met all members
                mirrored[VALUE] = np.nan
            return mirrored

        parts = each_tile(
            measure_tile, tiles, 8 * NORM * max(sizes) + scratch_bytes, totals, tracked=True, threaded=True
        )
        for (source, target, _), mirrored in zip(tiles, parts, strict=True):
            totals[:NORM, self.starts[target, source] :][:, : sizes[target]] += mirrored
        return totals
