"""K-Means on rows that are seen only once: every centre is the running mean of the rows that it has been given.

Running means alone strand centres where the first rows happened to lie. So each cluster is summed in two halves, the
second for the rows that are nearer to a rival point, and now and then a review weighs what splitting a cluster would
gain against what merging another into its neighbour would lose. The sums give both, for all rows seen so far.

Sums and points are float64, and in the user's coordinates, since each batch has an origin of its own.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, Place, from_host, namespace, to_host
from xclust._arrays.ops import all_to_host, full, put, squared_norms, take
from xclust._arrays.rounding import SQUARED_MEAN_ROUNDING
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by, takes_all
from xclust._engines.interface import Block, Centers, nearest_others
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, measure
from xclust.kmeans._lloyd.units import beside, unshifted
from xclust.kmeans._lloyd.update import update_centers
from xclust.kmeans._start.sampling import SampleSize, sensitivities
from xclust.kmeans._start.seeding import seed_of
from xclust.kmeans._start.splitting import draw_rivals, least_missed, split_gains, sum_halves, while_it_pays

# Rows from one review to the next, so that reviews take a small share of the time however small the batches are.
_REVIEW_ROWS = 1024
_REVIEW_ROWS_PER_CLUSTER = 8  # if that is more
_REVIEW_SHARE = 1 / 3  # of a long stream, if that is more. News bring a review forward.
_USUAL_EXCESS = 1.25  # up to this ratio, recent rows fit worse than earlier ones in a steady stream too
_SURPRISE = 1 / 8  # of an interval's usual error: a greater excess is news
_REVIEW_SAMPLE = SampleSize(per_cluster=16, least=4096, least_per_cluster=4)
_PATIENCE = 10  # rows for each cluster, by when a given centre that is of any use has had one
_MARGIN = 1.25  # a split must gain this many times what the merge loses, so that labels do not change for little
_LEAST_GAIN = 0.03  # of the batch's error: after a breath that gains less, more are not worth their time
_SAME_CENTER = 1 / 16  # of the squared distance to its neighbour: a centre that the user moved less is still itself


class Policy(NamedTuple):
    was_given: bool  # the user chose the start, so its centres are moved only after a while
    may_reassign: bool  # otherwise only the spare centres of a small first batch are moved


class RunningMeans(NamedTuple):
    """What a model keeps of the rows that it has seen. Pickles hold the fields in this order."""

    centers: Array  # (k, d): as last shown to the user
    halves: Array  # (2 k, d + 1): the sums of the rows that stayed, and beneath them of those that went to the rivals
    rivals: Array  # (k, d)
    recent_weights: Array  # (k,): what each rival has got since the last review
    n_rows: int
    error: float  # of the batches, each after any review and before its update
    reviewed_at: int  # `n_rows` at the last review
    recent_error: float  # of the batches since then
    n_clusters: int  # at the start, before the user added or removed any
    is_fed: bool = False  # every centre is known to have rows

    @classmethod
    def of(cls, centers: Array, sums: Array, n_rows: int = 0, error: float = 0.0) -> "RunningMeans":
        k = centers.shape[0]
        centers = namespace(centers).asarray(centers, copy=True)  # the user may edit theirs
        return cls(centers, _undivided(sums), centers, full(k, 0, centers), n_rows, error, n_rows, 0.0, k)

    @classmethod
    def unfed(cls, centers: Array) -> "RunningMeans":
        return cls.weighing(centers, full(centers.shape[0], 0, centers), 0, 0.0)

    @classmethod
    def weighing(cls, centers: Array, weights: Array, n_rows: int, error: float) -> "RunningMeans":
        """As if each centre had been given rows of that weight."""
        sums = namespace(centers).concat([centers * weights[:, None], weights[:, None]], axis=1)
        return cls.of(centers, sums, n_rows, error)

    def at(self, place: Place) -> "RunningMeans":
        centers, halves, rivals, recent_weights = map(place.adopt, self[:4])
        return RunningMeans(centers, halves, rivals, recent_weights, *self[4:])

    def in_columns(self, own: np.ndarray | None, batch: Rows) -> "RunningMeans":
        """The state, which has the columns `own` or else all, in those that a batch and the centres use."""
        if own is None and batch.columns is None:
            return self
        own = np.arange(self.centers.shape[1]) if own is None else own
        wanted = np.arange(batch.n_features) if batch.columns is None else batch.columns.used
        sources = np.minimum(np.searchsorted(own, wanted), len(own) - 1)
        new = np.flatnonzero(own[sources] != wanted)

        def moved(points: Array) -> np.ndarray:
            with_weights = np.r_[sources, len(own) : points.shape[1]]  # which are the last column of sums
            values = to_host(points).take(with_weights, axis=1)
            values[:, new] = 0
            return values

        return self._replace(centers=moved(self.centers), halves=moved(self.halves), rivals=moved(self.rivals))

    def sums(self) -> Array:
        return _joined(self.halves)


def absorb(state: RunningMeans, batch: Rows, policy: Policy) -> tuple[RunningMeans, float]:
    """The state after a batch, and the batch's error before the centres moved to their new means."""
    k = state.centers.shape[0]
    residuals = measure(batch, beside(batch, state.centers))
    state = state._replace(recent_error=state.recent_error + residuals.error)
    if not state.is_fed:
        weights = state.sums()[:, -1] + cluster_weights(batch, residuals.labels, k)
        state = state._replace(is_fed=bool(batch.xp.all(weights > 0)))
    n_rows = state.n_rows + batch.weights.n_positive
    is_reviewed = residuals.error > 0 and _is_review_due(state, n_rows, policy)
    if is_reviewed:
        state, residuals = _review(state, batch, residuals, policy)

    found = _sum_halves(batch, residuals, state.rivals)
    halves = state.halves + found
    state = state._replace(
        centers=_means(batch, _joined(halves), state.centers),
        halves=halves,
        recent_weights=state.recent_weights + found[k:, -1],
        n_rows=n_rows,
        error=state.error + residuals.error,
    )
    if is_reviewed:
        state = state._replace(recent_weights=full(k, 0, found), reviewed_at=n_rows, recent_error=0.0)
    return state, residuals.error


def _is_review_due(state: RunningMeans, n_rows: int, policy: Policy) -> bool:
    """While a centre has no rows, and otherwise after an interval, or sooner if the recent rows fit badly."""
    k = state.centers.shape[0]
    if not policy.may_reassign:
        return not state.is_fed and not policy.was_given
    if not state.is_fed:
        return not policy.was_given or n_rows >= _PATIENCE * k
    interval = max(_REVIEW_ROWS, _REVIEW_ROWS_PER_CLUSTER * k)
    if policy.was_given and n_rows < interval:
        return False
    interval = min(interval, state.n_rows)
    n_recent = n_rows - state.reviewed_at
    mean_error = state.error / max(state.n_rows, 1)
    excess = state.recent_error - _USUAL_EXCESS * mean_error * n_recent
    return n_recent >= max(interval, _REVIEW_SHARE * n_rows) or excess > _SURPRISE * mean_error * interval


class _Reviewed(NamedTuple):
    """The state with which to absorb a batch, and the batch's residuals for it."""

    state: RunningMeans
    residuals: Residuals

    @classmethod
    def of(cls, batch: Rows, state: RunningMeans) -> "_Reviewed":
        return cls(state, measure(batch, beside(batch, state.centers)))


def _review(state: RunningMeans, batch: Rows, residuals: Residuals, policy: Policy) -> _Reviewed:
    """Split and merge by the batch, or by a sample of a large one."""
    k = state.centers.shape[0]
    rng = np.random.default_rng(state.n_rows + batch.weights.n_positive)
    size = _REVIEW_SAMPLE.of(batch, k)
    if takes_all(batch, size):
        return _split_and_merge(batch, state, policy, seed_of(rng), residuals)
    drawn = sample_by(batch, sensitivities(batch, residuals, k), size, rng)
    [state] = drawn.collect(lambda *arguments: _split_and_merge(*arguments).state, state, policy, seed_of(rng))
    return _Reviewed.of(batch, state)


def _split_and_merge(
    batch: Rows, state: RunningMeans, policy: Policy, seed: int, residuals: Residuals | None = None
) -> _Reviewed:
    k = state.centers.shape[0]
    rng = np.random.default_rng(seed)

    def breath(before: _Reviewed) -> tuple[_Reviewed, float | None]:
        state, halves = _challenge_rivals(batch, *before, rng)
        means = _means(batch, halves, batch.xp.concat([state.centers, state.rivals]))
        state = state._replace(rivals=means[k:, :])
        moves = _choose_moves(batch, halves, means, policy)
        if moves is None:
            return before._replace(state=state), None
        after = _Reviewed.of(batch, _move(batch, state, halves, moves))
        return after, moves.gain / after.residuals.error if after.residuals.error else math.inf

    start = _Reviewed.of(batch, state) if residuals is None else _Reviewed(state, residuals)
    return while_it_pays(breath, start, _LEAST_GAIN, patience=1)


def _challenge_rivals(
    batch: Rows, state: RunningMeans, residuals: Residuals, rng: np.random.Generator
) -> tuple[RunningMeans, Array]:
    """The state with a new rival wherever the old one is idle or splits worse, and its halves with the batch added."""
    xp = batch.xp
    k = state.centers.shape[0]
    challengers = unshifted(batch, draw_rivals(batch, beside(batch, state.centers).values, residuals, rng))
    undivided = _undivided(state.sums())
    found = _sum_halves(batch, residuals, state.rivals)
    old = state.halves + found
    new = undivided + _sum_halves(batch, residuals, challengers)

    fallback = xp.concat([state.centers, state.centers])
    old_gains, new_gains = (split_gains(_means(batch, halves, fallback), halves) for halves in (old, new))
    is_idle = state.recent_weights + found[k:, -1] == 0
    is_beaten = (new_gains > xp.where(is_idle, 0.0, old_gains))[:, None]
    in_both = xp.concat([is_beaten, is_beaten])
    rivals = xp.where(is_beaten, challengers, state.rivals)
    state = state._replace(halves=xp.where(in_both, undivided, state.halves), rivals=rivals)
    return state, xp.where(in_both, new, old)


class _Regrouping(NamedTuple):
    """Cluster `split[i]` hands its second half to centre `dropped[i]`, whose own rows join `merged_into[i]`."""

    split: np.ndarray
    dropped: np.ndarray
    merged_into: np.ndarray  # positions in `_pieces`
    gain: float  # by how much the error falls


def _choose_moves(batch: Rows, halves: Array, means: Array, policy: Policy) -> _Regrouping | None:
    """The most splits such that, once they are made, as many centres can be dropped at a clearly smaller loss."""
    k = halves.shape[0] // 2
    gains = split_gains(means, halves)
    rounding = SQUARED_MEAN_ROUNDING * squared_norms(means[:k, :]) * _joined(halves)[:, -1]
    gains = to_host(batch.xp.where(gains > rounding, gains, 0.0))
    split = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains), k // 2)]
    while count := len(split):
        pieces = _pieces(halves, split)
        points = _means(batch, pieces, take(means, from_host(np.r_[:k, k + split], means)))
        nearest = nearest_others(batch.engine, points - points[0, :])
        losses, neighbors = all_to_host(pieces[:, -1] * squared_norms(points - take(points, nearest)), nearest)
        losses[k:] = np.inf
        losses[split[neighbors[split] == k + np.arange(count)]] = np.inf  # which would only undo the split
        if not policy.may_reassign:
            losses[losses > 0] = np.inf
        dropped = least_missed(losses, neighbors, count)
        dropped = dropped[~np.isin(neighbors[dropped], dropped)]
        n_worthwhile = np.count_nonzero(gains[split[: len(dropped)]] > _MARGIN * losses[dropped])
        if n_worthwhile == count:
            return _Regrouping(split, dropped, neighbors[dropped], float(gains[split].sum() - losses[dropped].sum()))
        split = split[:n_worthwhile]
    return None


def _move(batch: Rows, state: RunningMeans, halves: Array, moves: _Regrouping) -> RunningMeans:
    """Regroup the earlier rows. The centres that change go where those and the batch, as in `halves`, put them."""
    xp = batch.xp
    k = state.centers.shape[0]
    labels = np.r_[:k, moves.dropped]  # the cluster in which each piece ends
    labels[moves.dropped] = labels[moves.merged_into]
    has_changed = np.isin(np.arange(k), np.r_[moves.split, moves.dropped, labels[moves.dropped]])

    def regrouped(halves: Array) -> Array:
        pieces = Block.of_points(batch.engine, _pieces(halves, moves.split))
        return batch.engine.sum_by_label(pieces, from_host(labels, halves), k)[:, :-1]

    changed = from_host(np.tile(has_changed, 2)[:, None], halves)
    centers = xp.where(changed[:k, :], _means(batch, regrouped(halves), state.centers), state.centers)
    return state._replace(
        centers=centers,
        halves=xp.where(changed, _undivided(regrouped(state.halves)), state.halves),
        rivals=xp.where(changed[:k, :], centers, state.rivals),
        is_fed=False,
    )


def follow_user(state: RunningMeans, batch: Rows, centers: Array) -> RunningMeans:
    """The state for the centres that the user sees, which they may have reordered, edited or replaced.

    A centre on or beside an earlier one inherits its weight. The others share out the remaining weights in order.
    """
    xp = batch.xp
    engine = batch.engine
    earlier = state.centers
    k = centers.shape[0]
    n_earlier = earlier.shape[0]
    if centers.shape[1] != earlier.shape[1]:
        return RunningMeans.unfed(centers)
    nearest = engine.nearest(Block.of_points(engine, centers), Centers(earlier)).labels
    spacing = squared_norms(earlier - take(earlier, nearest_others(engine, earlier) if n_earlier > 1 else nearest[:1]))
    is_beside = to_host(squared_norms(centers - take(earlier, nearest)) <= _SAME_CENTER * take(spacing, nearest))
    claimed, first = np.unique(to_host(nearest)[is_beside], return_index=True)
    claimants = np.flatnonzero(is_beside)[first]
    others = np.delete(np.arange(k), claimants)
    unclaimed = np.delete(np.arange(n_earlier), claimed)
    sources = np.full(k, n_earlier)  # a further centre, without weight
    sources[claimants] = claimed
    sources[others[: len(unclaimed)]] = unclaimed[: len(others)]

    sums = take(xp.concat([state.sums(), full((1, earlier.shape[1] + 1), 0, earlier)]), from_host(sources, earlier))
    lengths = xp.sqrt(squared_norms(sums[:, :-1])) if batch.is_unit else sums[:, -1]
    sums = xp.concat([centers * lengths[:, None], sums[:, -1:]], axis=1)
    return RunningMeans.of(centers, sums, state.n_rows, state.error)._replace(n_clusters=state.n_clusters)


def _joined(halves: Array) -> Array:
    k = halves.shape[0] // 2
    return halves[:k, :] + halves[k:, :]


def _undivided(sums: Array) -> Array:
    xp = namespace(sums)
    return xp.concat([sums, xp.zeros_like(sums)])


def _pieces(halves: Array, split: np.ndarray) -> Array:
    """The sums of the k clusters, of which the `split` ones keep their first halves, and then those others' second."""
    k = halves.shape[0] // 2
    index = from_host(split, halves)
    return namespace(halves).concat([put(_joined(halves), index, take(halves, index)), take(halves, k + index)])


def _means(batch: Rows, sums: Array, fallback: Array) -> Array:
    """`update_centers` in the user's coordinates, where any weight counts, however heavy the batch's own rows are."""
    return update_centers(
        replace(batch, origin=None, weights=batch.weights._replace(least=0.0)), sums, fallback
    ).centers


def _sum_halves(batch: Rows, residuals: Residuals, rivals: Array) -> Array:
    arguments = batch.weights.values, beside(batch, rivals).values, residuals.labels, residuals.squares
    sums = batch.blocks.reduce(sum_halves, *arguments)
    if batch.origin is None:
        return sums
    return batch.xp.concat([sums[:, :-1] + sums[:, -1:] * batch.origin, sums[:, -1:]], axis=1)
