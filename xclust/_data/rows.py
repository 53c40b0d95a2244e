"""Weighted rows in blocks: what every algorithm works on, whether they are all of X, a sample or a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from xclust._arrays.libraries import Array, Place, namespace
from xclust._arrays.ops import take
from xclust._arrays.sparse import Columns
from xclust._data.layout import Layout
from xclust._data.metrics import UNIT_METRICS
from xclust._data.shards import Local, Shards
from xclust._data.weights import Weights, read_weights, weighted_sum
from xclust._engines.interface import Block, Engine
from xclust._engines.memo import Memo
from xclust._runtime.lazy import lazy


@dataclass(frozen=True, eq=False)
class Rows:
    """Validated rows as their metric reads them, less an `origin` if they have a large offset."""

    blocks: Shards
    norms: Shards  # float64: the squared length of each row, kept apart from the blocks since a stream drops those
    weights: Weights
    layout: Layout
    engine: Engine
    metric: str  # a `row_metric`
    n_features: int
    result_dtype: Any  # of centres and per-row results
    origin: Array | None
    row_entries: float  # how many values a row stores on average, which is `n_features` unless they are sparse
    is_sparse: bool
    columns: Columns | None = None  # if sparse rows were narrowed to those in use, which `n_features` then counts
    whole: Layout | None = None  # of all rows of X, if those of weight 0 were left out
    n_problems: int = 1  # the rows come in so many equal runs, each to be clustered on its own
    findings: Memo = field(default_factory=Memo, init=False)  # what algorithms have learnt about these rows

    @classmethod
    def of_block(cls, block: Block, metric: str, weights: Array | None = None) -> "Rows":
        layout = Layout((len(block),), block.norms, Place.of(block.norms))
        counts = Weights.ones(len(block)) if weights is None else Weights.of(Local([weights]), layout)
        return cls(
            blocks=Local([block]),
            norms=Local([block.norms]),
            weights=counts,
            layout=layout,
            engine=block.engine,
            metric=metric,
            n_features=block.n_features,
            result_dtype=block.dtype,
            origin=block.origin,
            row_entries=block.row_entries,
            is_sparse=block.is_sparse,
        )

    def __len__(self) -> int:
        return self.layout.n_rows

    @property
    def xp(self) -> Any:
        return namespace(self.like)

    @property
    def like(self) -> Array:
        """An array on the device where small results, such as centres, are kept."""
        return self.layout.like

    @property
    def full_width(self) -> int:
        """The number of columns of X, in use or not."""
        return self.n_features if self.columns is None else self.columns.width

    @property
    def is_unit(self) -> bool:
        """Whether the rows were scaled to unit length."""
        return self.metric in UNIT_METRICS

    @lazy
    def total_square(self) -> float:
        """The weighted sum of the rows' squared lengths."""
        return float(self.norms.reduce(weighted_sum, self.weights.values))

    def expect(self, step: Callable[[], object]) -> None:
        """A hint that `step`, which remembers its result, will probably be called once the host has read a result.

        A GPU would idle during that wait, so there the step is queued now.
        """
        if self.engine.thresholds.runs_ahead and len(self.blocks) == 1:
            step()

    def only(self) -> tuple[Block, Array | None]:
        """The block and the weights of rows that lie in a single block."""
        return self.blocks.only(), None if self.weights.values is None else self.weights.values.only()

    def weighted(self, sample_weight: Any) -> "Rows":
        """The same rows with the user's weights, in place of any that they have."""
        return replace(self, weights=read_weights(sample_weight, self.layout))

    def subset(self, index: Shards) -> "Rows":
        """The rows at the given positions of each block, with their weights."""
        norms = self.norms.map(take, index)
        layout = replace(self.layout, lengths=lengths_of(index))
        weights = self.weights.values
        counts = Weights.ones(layout.n_rows) if weights is None else Weights.of(weights.map(take, index), layout)
        return replace(self, blocks=self.blocks.view(Block.subset, index), norms=norms, weights=counts, layout=layout)

    def in_float64(self) -> "Rows":
        """The same rows, computed with in float64."""
        return replace(self, blocks=self.blocks.view(lambda block: replace(block, dtype=block.xp.float64)))


def lengths_of(vectors: Shards) -> tuple[int, ...]:
    return tuple(vectors.collect(lambda vector: int(vector.shape[0])))
