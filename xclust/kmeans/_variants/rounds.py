"""The iterations of a fit by mini-batches: rounds of random batches, whose rows are drawn together."""

import math
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, from_host
from xclust._arrays.ops import full, take
from xclust._arrays.tiles import slices
from xclust._data.rows import Rows
from xclust._engines.interface import Centers
from xclust.kmeans._lloyd.objective import measure
from xclust.kmeans._lloyd.problems import nearest_labels
from xclust.kmeans._lloyd.update import update_centers

_LEAST_BATCHES = 3  # one before a round's halfway mark, one after it, and one to judge the gain between them


class MovingAverages(NamedTuple):
    """The centres during a fit: means in which later batches weigh more, since their labels are better."""

    centers: Array
    sums: Array
    n_batches: int

    @classmethod
    def at(cls, centers: Array) -> "MovingAverages":
        return cls(centers, full((centers.shape[0], centers.shape[1] + 1), 0, centers), 0)

    def absorb(self, batch: Rows, labels: Array) -> "MovingAverages":
        """Batch t counts in proportion to t + 2. A centre that it gives no rows stays put."""
        t = self.n_batches + 1
        block, weights = batch.only()
        found = batch.engine.sum_by_label(block, labels, self.centers.shape[0], weights)
        sums = found + (t + 1) / (t + 2) * self.sums
        reached = batch.xp.where(found[:, -1:] > 0, sums, 0.0)
        return MovingAverages(update_centers(batch, reached, self.centers).centers, sums, t)


class Patience(NamedTuple):
    """scikit-learn's rule for stopping: so many batches in a row without a new low of their smoothed error."""

    n_batches: int
    smoothing: float  # the weight of the latest batch
    smoothed: float = math.inf
    lowest: float = math.inf
    n_waited: int = 0

    @property
    def has_run_out(self) -> bool:
        return self.n_waited >= max(self.n_batches, 1)

    def after(self, error: float) -> "Patience":
        smoothed = error if self.smoothed == math.inf else self.smoothed + self.smoothing * (error - self.smoothed)
        n_waited = 0 if smoothed < self.lowest else self.n_waited + 1
        return self._replace(smoothed=smoothed, lowest=min(smoothed, self.lowest), n_waited=n_waited)


class Round(NamedTuple):
    """How things stand after a round."""

    means: MovingAverages
    patience: Patience | None
    mean_error: float = math.inf  # of the last batch, before its update
    gain: float = 0.0  # the share by which the later half of the round lowered that


def run_round(drawn: Rows, before: Round, batch_size: int, seed: int) -> Round:
    """Absorb a sample in random batches, unless the patience runs out first."""
    block, weights = drawn.only()
    order = from_host(np.random.default_rng(seed).permutation(len(block)), block.norms)
    n_batches = max(-(-len(block) // batch_size), _LEAST_BATCHES)
    parts = slices(len(block), -(-len(block) // n_batches))
    means = halfway = before.means
    patience = before.patience
    for number, part in enumerate(parts, 1):
        index = order[part]
        batch = Rows.of_block(block.subset(index), drawn.metric, None if weights is None else take(weights, index))
        if patience is None and number < len(parts):  # the error is not needed, which spares a GPU the wait
            labels = nearest_labels(batch.blocks.only(), Centers(means.centers), 1)
        else:
            residuals = measure(batch, Centers(means.centers))
            labels = residuals.labels.only()
            patience = None if patience is None else patience.after(residuals.error / batch.weights.total)
        means = means.absorb(batch, labels)
        if number == len(parts) // 2:
            halfway = means
        if patience is not None and patience.has_run_out:
            break
    earlier = measure(batch, Centers(halfway.centers)).error
    gain = 1 - residuals.error / earlier if earlier else 0.0
    return Round(means, patience, residuals.error / batch.weights.total, gain)
