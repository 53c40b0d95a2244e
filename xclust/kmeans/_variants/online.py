"""K-Means on rows that are seen only once: every centre is the running mean of the rows that it has been given.

Running means alone strand centres where the first rows happened to lie. So each cluster is summed in two halves, the
second for the rows that are nearer to a rival point, and now and then a review weighs what splitting a cluster would
gain against what merging another into its neighbour would lose. The sums give both, for all rows seen so far.

Sums and points are float64, and in the user's coordinates, since each batch has an origin of its own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, Place, from_host, namespace, to_host
from xclust._arrays.ops import full, put, squared_norms, take
from xclust._data.rows import Rows
from xclust._data.sampling import sample_by
from xclust._engines.interface import Block, Centers, nearest_others
from xclust.kmeans._lloyd.objective import Residuals, cluster_weights, measure
from xclust.kmeans._lloyd.units import beside, unshifted
from xclust.kmeans._lloyd.update import update_centers
from xclust.kmeans._start.sampling import SampleSize, sensitivities
from xclust.kmeans._start.splitting import draw_rivals, least_missed, split_gains, sum_halves

# Rows from one review to the next, so that reviews take a small share of the time however small the batches are.
_REVIEW_ROWS = 1024
_REVIEW_ROWS_PER_CLUSTER = 8
_REVIEW_SHARE = 1 / 8  # of a long stream, which has little news
_USUAL_EXCESS = 1.25  # up to this ratio, rows fit worse before their update than after it in a steady stream too
_SURPRISE = 1 / 8  # of an interval's usual error: a greater excess brings the review forward
_REVIEW_SAMPLE = SampleSize(per_cluster=16, least=4096, least_per_cluster=4)
_PATIENCE = 10  # rows for each cluster, by when a given centre that is of any use has had one
_MARGIN = 1.25  # a split must gain this many times what the merge loses, so that labels do not change for little
_ROUNDING = 2.0**-80  # of a mean's squared length: halves that are closer differ by rounding alone
_LEAST_GAIN = 0.03  # of the batch's error: after a round that gains less, more rounds are not worth their time
_MOST_ROUNDS = 32  # in a review; a round splits a cluster only once, and a batch may bring it many new groups

# A centre is abandoned if its rows all came in the first tenth of the stream, if it has under a quarter of the
# mean weight, and if the stream is steady: the centres that had rows in its last tenth hold nine tenths of the weight.
_TENTH = 0.1
_LIGHT = 0.25
_BEGINNING = 0.5  # the share of their time's rows that such centres must hold, or they are just early outliers

_SAME_CENTER = 1 / 16  # of the squared distance to its neighbour: a centre that the user moved less is still itself


class RunningMeans(NamedTuple):
    """What a model keeps of the rows that it has seen."""

    centers: Array  # (k, d): as last shown to the user
    halves: Array  # (2 k, d + 1): the sums of the rows that stayed, and beneath them of those that went to the rivals
    rivals: Array  # (k, d)
    last_fed: np.ndarray  # (2 k,): `n_rows` when each half last got a row
    n_rows: int
    error: float  # of the batches, each after its own update
    reviewed_at: int  # `n_rows` at the last review
    recent_error: float  # of the batches since then, each before its update
    n_clusters: int  # at the start, before the user added or removed any

    @classmethod
    def of(cls, centers: Array, sums: Array, n_rows: int = 0, error: float = 0.0) -> "RunningMeans":
        # The user may edit theirs.
        k = centers.shape[0]
        centers = namespace(centers).asarray(centers, copy=True)
        return cls(centers, _undivided(sums), centers, np.full(2 * k, n_rows), n_rows, error, n_rows, 0.0, k)

    @classmethod
    def unfed(cls, centers: Array) -> "RunningMeans":
        return cls.weighing(centers, full(centers.shape[0], 0, centers), 0, 0.0)

    @classmethod
    def weighing(cls, centers: Array, weights: Array, n_rows: int, error: float) -> "RunningMeans":
        """As if each centre had been given rows of that weight."""
        sums = namespace(centers).concat([centers * weights[:, None], weights[:, None]], axis=1)
        return cls.of(centers, sums, n_rows, error)

    def at(self, place: Place) -> "RunningMeans":
        centers, halves, rivals = map(place.adopt, self[:3])
        return RunningMeans(centers, halves, rivals, *self[3:])

    def sums(self) -> Array:
        return _joined(self.halves)


def absorb(state: RunningMeans, batch: Rows, centers: Centers, *, were_given: bool) -> RunningMeans:
    """The state after a batch. `centers` are the state's, beside the batch; those that `were_given` are moved late."""
    residuals = measure(batch, centers)
    n_rows = state.n_rows + batch.weights.n_positive
    state = state._replace(recent_error=state.recent_error + residuals.error)
    if residuals.error and _is_review_due(state, batch, residuals, were_given):
        k = len(centers)
        rng = np.random.default_rng(n_rows)
        drawn = sample_by(batch, sensitivities(batch, residuals, k), _REVIEW_SAMPLE.of(batch, k), rng)
        [(state, has_moved)] = drawn.collect(_review, state, n_rows)
        residuals = measure(batch, beside(batch, state.centers)) if has_moved else residuals
    found = _sum_halves(batch, residuals, state.rivals)
    halves = state.halves + found
    last_fed = np.where(to_host(found[:, -1]) > 0, n_rows, state.last_fed)
    means = _means(batch, _joined(halves), state.centers)
    return state._replace(centers=means, halves=halves, last_fed=last_fed, n_rows=n_rows)


def _is_review_due(state: RunningMeans, batch: Rows, residuals: Residuals, were_given: bool) -> bool:
    """While a centre has no rows, and otherwise after an interval, or sooner if the recent rows fit badly."""
    k = state.centers.shape[0]
    n_rows = state.n_rows + batch.weights.n_positive
    weights = to_host(state.halves[:k, -1] + state.halves[k:, -1])
    if not weights.all() and not (weights + to_host(cluster_weights(batch, residuals.labels, k))).all():
        return not were_given or n_rows >= _PATIENCE * k
    interval = max(_REVIEW_ROWS, _REVIEW_ROWS_PER_CLUSTER * k)
    if were_given and n_rows < interval:
        return False
    interval = min(interval, state.n_rows)
    n_recent = n_rows - state.reviewed_at
    mean_error = state.error / max(state.n_rows, 1)
    excess = state.recent_error - _USUAL_EXCESS * mean_error * n_recent
    return n_recent >= max(interval, _REVIEW_SHARE * n_rows) or excess > _SURPRISE * mean_error * interval


def _review(batch: Rows, state: RunningMeans, n_rows: int) -> tuple[RunningMeans, bool]:
    """The state with which to absorb a batch that lies in one block, and whether any centre has moved."""
    xp = batch.xp
    k = state.centers.shape[0]
    rng = np.random.default_rng(n_rows)
    has_moved = False
    for _ in range(_MOST_ROUNDS):
        residuals = measure(batch, beside(batch, state.centers))
        state, halves = _challenge_rivals(batch, state, residuals, rng)
        means = _means(batch, halves, xp.concat([state.centers, state.rivals]))
        is_abandoned = _are_abandoned(state, halves, n_rows)
        last_fed = np.where(np.tile(is_abandoned, 2), 0, state.last_fed)  # so that they stay so while others are reused
        state = state._replace(rivals=means[k:, :], last_fed=last_fed)
        moves = _choose_moves(batch, state, halves, means, is_abandoned)
        if moves is None:
            break
        state = _move(batch, state, halves, moves)
        has_moved = True
        if moves.gain < _LEAST_GAIN * residuals.error:
            break
    return state._replace(reviewed_at=n_rows, recent_error=0.0), has_moved


def _challenge_rivals(
    batch: Rows, state: RunningMeans, residuals: Residuals, rng: np.random.Generator
) -> tuple[RunningMeans, Array]:
    """The state with a new rival wherever the old one is idle or splits worse, and its halves with the batch added."""
    xp = batch.xp
    k = state.centers.shape[0]
    centers = beside(batch, state.centers)
    drawn = draw_rivals(batch, centers.values, residuals, rng)
    challengers = unshifted(batch, drawn)
    undivided = _undivided(state.sums())
    found = _sum_halves(batch, residuals, state.rivals)
    old = state.halves + found
    new = undivided + _sum_halves(batch, residuals, challengers)

    fallback = xp.concat([state.centers, state.centers])
    old_gains, new_gains = (to_host(split_gains(_means(batch, halves, fallback), halves)) for halves in (old, new))
    is_idle = (state.last_fed[k:] <= state.reviewed_at) & (to_host(found[k:, -1]) == 0)
    is_beaten = from_host(np.tile(new_gains > np.where(is_idle, 0.0, old_gains), 2)[:, None], old)
    rivals = xp.where(is_beaten[:k, :], challengers, state.rivals)
    state = state._replace(halves=xp.where(is_beaten, undivided, state.halves), rivals=rivals)
    return state, xp.where(is_beaten, new, old)


class _Moves(NamedTuple):
    """Cluster `split[i]` hands its second half to centre `dropped[i]`, whose own rows go to `heirs[i]`."""

    split: np.ndarray
    dropped: np.ndarray
    heirs: np.ndarray  # positions in `_pieces`; -1 if the rows are forgotten
    gain: float  # by how much the error falls


def _choose_moves(
    batch: Rows, state: RunningMeans, halves: Array, means: Array, is_abandoned: np.ndarray
) -> _Moves | None:
    """The most splits such that, once they are made, as many centres can be dropped at a clearly smaller loss."""
    k = state.centers.shape[0]
    engine = batch.engine
    gains = to_host(split_gains(means, halves))
    floors = _ROUNDING * to_host(squared_norms(state.centers) * _joined(halves)[:, -1])
    split = np.argsort(-gains, kind="stable")
    split = split[(gains > floors)[split]][: k // 2]
    while count := len(split):
        pieces = _pieces(halves, split)
        points = _means(batch, pieces, take(means, from_host(np.r_[:k, k + split], means)))
        nearest = nearest_others(engine, points - points[0, :])
        losses = to_host(pieces[:, -1] * squared_norms(points - take(points, nearest)))[:k]
        losses = np.where(is_abandoned, 0.0, losses)
        neighbors = to_host(nearest)
        losses[split[neighbors[split] == k + np.arange(count)]] = np.inf  # which would only undo the split
        dropped = least_missed(np.r_[losses, np.full(count, np.inf)], neighbors, count)
        dropped = dropped[(dropped < k) & ~np.isin(neighbors[dropped], dropped)]
        n_worthwhile = np.count_nonzero(gains[split[: len(dropped)]] > _MARGIN * losses[dropped])
        if n_worthwhile == count:
            heirs = np.where(is_abandoned[dropped], -1, neighbors[dropped])
            return _Moves(split, dropped, heirs, float(gains[split].sum() - losses[dropped].sum()))
        split = split[: max(n_worthwhile, count // 2) if n_worthwhile else 0]
    return None


def _are_abandoned(state: RunningMeans, halves: Array, n_rows: int) -> np.ndarray:
    """The centres of a poor beginning, such as a sensor's warm-up, which the stream has left for good."""
    weights = to_host(_joined(halves)[:, -1])
    is_fed_now = weights > to_host(state.sums()[:, -1]) * (1 + 1e-12)
    last_fed = np.where(is_fed_now, 1.0, state.last_fed.reshape(2, -1).max(axis=0) / n_rows)
    is_steady = weights[last_fed > 1 - _TENTH].sum() >= (1 - _TENTH) * weights.sum()
    is_left = is_steady & (last_fed < _TENTH) & (weights < _LIGHT * weights.mean())
    order = np.argsort(last_fed)
    times = last_fed[order]
    shares = np.cumsum((weights * is_left)[order]) / weights.sum()
    end = times[is_left[order] & (shares >= _BEGINNING * times)].max(initial=-1.0)
    return np.asarray(is_left & (last_fed <= end))


def _move(batch: Rows, state: RunningMeans, halves: Array, moves: _Moves) -> RunningMeans:
    """Regroup the earlier rows. The centres that change go where those and the batch, as in `halves`, put them."""
    xp = batch.xp
    k = state.centers.shape[0]
    homes = np.r_[:k, moves.dropped]  # the cluster in which each piece ends; k for none
    homes[moves.dropped] = np.where(moves.heirs < 0, k, homes[moves.heirs])
    has_changed = np.isin(np.arange(k), np.r_[moves.split, moves.dropped, homes[moves.dropped]])

    def regrouped(halves: Array) -> Array:
        pieces = Block.of_points(batch.engine, _pieces(halves, moves.split))
        return batch.engine.sum_by_label(pieces, from_host(homes, halves), k + 1)[:k, :-1]

    last_fed = np.zeros(k + 1, np.int64)
    np.maximum.at(last_fed, homes, state.last_fed.reshape(2, -1).max(axis=0)[np.r_[:k, moves.split]])
    changed = from_host(np.tile(has_changed, 2)[:, None], halves)
    centers = xp.where(changed[:k, :], _means(batch, regrouped(halves), state.centers), state.centers)
    return state._replace(
        centers=centers,
        halves=xp.where(changed, _undivided(regrouped(state.halves)), state.halves),
        rivals=xp.where(changed[:k, :], centers, state.rivals),
        last_fed=np.where(np.tile(has_changed, 2), np.tile(last_fed[:k], 2), state.last_fed),
    )


def follow_user(state: RunningMeans, batch: Rows, centers: Array) -> RunningMeans:
    """The state for the centres that the user sees, which they may have reordered, edited or replaced.

    A centre on or beside an earlier one inherits its weight. The others share out the remaining weights in order.
    """
    xp = batch.xp
    engine = batch.engine
    earlier = state.centers
    if centers.shape == earlier.shape and xp.all(centers == earlier):
        return state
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
