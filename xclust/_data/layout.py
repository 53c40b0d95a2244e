"""How per-row vectors are cut to match the blocks, and put together again for the user."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from xclust._arrays.libraries import Array, Place, in_memory, namespace, on_its_device, runnable
from xclust._arrays.ops import full
from xclust._arrays.tiles import join
from xclust._data.arguments import check_random_state
from xclust._data.shards import Local, Shards


@dataclass(frozen=True)
class Layout:
    """Blocks that are computed in this process. `sources.chunks` has the layout of blocks on Dask workers."""

    lengths: tuple[int, ...]
    like: Array  # an array on the device where small results are merged
    home: Place  # where the user expects results

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def starts(self) -> Local:
        """The number of each block's first row."""
        return Local(accumulate(self.lengths[:-1], initial=0))

    @property
    def place(self) -> Place:
        return Place.of(self.like)

    def beside(self, values: Any) -> Any:
        """One value for each row, as a call on these rows gave them, fit to be passed to another such call."""
        return values

    def generator(self, random_state: Any) -> np.random.Generator:
        """A generator that draws the same numbers in every process that takes part in the call."""
        return check_random_state(random_state)

    def split(self, vector: Array, name: str) -> Shards:
        """A vector from any library or device, cut into one piece for each block and put beside it."""
        if vector.shape[0] != self.n_rows:
            raise ValueError(f"{name} has {vector.shape[0]} values but X has {self.n_rows} rows; they must match.")
        return self._distribute(vector)

    def fill(self, value: float) -> Shards:
        """The same float64 value for every row."""
        return Local(filled(self.like, length, value) for length in self.lengths)

    def export(self, parts: Any) -> Array:
        """Per-row results as one array in the user's library, on the user's device."""
        with on_its_device(self.like):
            return self.home.adopt(join(list(parts)))

    def _distribute(self, vector: Array) -> Shards:
        return self._cut(in_memory(vector)).map(self.place.adopt)

    def _cut(self, vector: Array) -> Local:
        vector = vector if namespace(vector) is self.place.xp else runnable(vector)
        return Local(vector[start:stop] for start, stop in pairwise(accumulate(self.lengths, initial=0)))


def filled(like: Array, length: int, value: float) -> Array:
    return full(length, value, like, namespace(like).float64)
