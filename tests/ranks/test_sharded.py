"""Rows on several ranks give what they give in one process, and no rank is ever left waiting."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import cluster, metrics

import xclust
from tests.ranks.processes import collectives, on_ranks
from xclust import sharded
from xclust._engines.choice import without_shortcuts

torch = pytest.importorskip("torch")

Y = np.repeat(np.arange(4), [110, 60, 40, 30])  # sorted, so that no rank sees every label
X = np.random.default_rng(0).normal(size=(240, 6)) + 12 * np.eye(4, 6)[Y]
WEIGHTS = np.arange(240) % 3
CUTS = {"unequal": [0, 150, 239, 240], "one empty": [0, 0, 170, 240], "two empty": [0, 0, 240, 240]}
every_cut = pytest.mark.parametrize("cuts", CUTS)


def own(values, rank, cuts="one empty"):
    return values[slice(*CUTS[cuts][rank : rank + 2])]


@every_cut
@on_ranks
def test_every_index(rank, backend, cuts):
    rows, labels = (backend.array(own(values, rank, cuts)) for values in (X, Y))
    report = xclust.evaluate(sharded(rows), labels, labels_true=labels % 3, indices="all")
    expected = xclust.evaluate(X, Y, labels_true=Y % 3, indices=list(report))
    assert len(report) == 26  # all but DISCO and connectivity
    assert dict(report) == pytest.approx(dict(expected), rel=1e-8)
    assert [list(found) for found in report.clusters.values()] == [
        pytest.approx(list(c)) for c in expected.clusters.values()
    ]
    return repr(report), dict(report)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "float32"), ("cosine", "float64"), ("manhattan", "int64")])
@on_ranks
def test_silhouettes_in_batches_with_weights_and_noise(rank, backend, metric, dtype):
    values = (X + 1000).astype(dtype)
    labels = np.where(np.arange(240) % 7 == 0, -1, Y)
    counted = (labels >= 0) & (WEIGHTS > 0)
    repeated = [np.repeat(column[counted], WEIGHTS[counted], axis=0) for column in (values.astype(float), labels)]
    expected = np.full(240, np.nan)
    expected[counted] = metrics.silhouette_samples(*repeated, metric=metric)[np.cumsum(WEIGHTS[counted]) - 1]
    rows = sharded(backend.array(own(values, rank)))
    options = {"metric": metric, "noise_label": -1, "sample_weight": own(WEIGHTS, rank)}
    with xclust.config_context(working_memory=0.04), without_shortcuts():
        found = xclust.silhouette_samples(rows, own(labels, rank), **options)
    assert backend.host(found) == pytest.approx(own(expected, rank), abs=1e-5, nan_ok=True)


@on_ranks
def test_pairs_of_rows_beyond_the_budget(rank):
    indices = {name: name for name in ("dunn", "gamma", "c_index")} | {"average": ("dunn", {"between": "average"})}
    with xclust.config_context(working_memory=0.03), without_shortcuts():
        report = xclust.evaluate(sharded(own(X, rank)), own(Y % 3, rank), indices=indices)
    assert dict(report) == pytest.approx(dict(xclust.evaluate(X, Y % 3, indices=indices)), abs=1e-5)
    return dict(report)


@pytest.mark.parametrize("kind", [xclust.KMeans, xclust.MiniBatchKMeans])
@pytest.mark.parametrize("cuts", ["unequal", "one empty"])
@on_ranks
def test_a_fit_without_a_seed(rank, backend, kind, cuts):
    rows = sharded(backend.array(own(X, rank, cuts)))
    model = kind(4, keep_history=True).fit(rows, sample_weight=own(WEIGHTS, rank, cuts))
    assert xclust.rand_score(sharded(own(Y, rank, cuts)), model.labels_) == 1
    assert model.inertia_ == pytest.approx(xclust.wcss_score(X, Y, sample_weight=WEIGHTS), rel=0.02)
    centers = backend.host(model.cluster_centers_)
    distances = np.linalg.norm(X[:, None] - centers, axis=2)
    assert backend.host(model.transform(rows)) == pytest.approx(own(distances, rank, cuts))
    for labels in model.labels_, model.predict(rows), model.nearest(rows, 2).labels[:, 0]:
        assert backend.host(labels).tolist() == own(distances.argmin(axis=1), rank, cuts).tolist()
    assert model.score(rows) == pytest.approx(-np.sum(distances.min(axis=1) ** 2))
    assert np.array_equal(pickle.loads(pickle.dumps(model)).cluster_centers_, centers)
    return centers.tolist(), model.inertia_, model.n_iter_


@on_ranks
def test_lloyd_from_given_centres_with_an_empty_cluster(rank, backend):
    rows = np.random.default_rng(1).normal(size=(240, 60))  # so wide that the sums are added by an all-reduce
    init = np.vstack([rows[:11], np.full(60, 99)])
    with without_shortcuts():
        model = xclust.KMeans(12, init=init, tol=0).fit(sharded(backend.array(own(rows, rank))))
    expected = cluster.KMeans(12, init=init, tol=0).fit(rows)
    assert backend.host(model.cluster_centers_) == pytest.approx(expected.cluster_centers_)
    return backend.host(model.cluster_centers_).tolist()


@on_ranks
def test_samples_and_seeds_that_differ_by_rank(rank):
    truth = np.arange(30_000) // 6000
    rows = (np.random.default_rng(0).normal(size=(30_000, 3)) + 9 * truth[:, None]).astype(np.float32)
    mine = sharded(np.split(rows, [20_000, 29_000])[rank])
    model = xclust.KMeans(5, random_state=rank).fit(mine)
    assert model.inertia_ == pytest.approx(xclust.wcss_score(rows, truth), rel=1e-5)
    estimate = xclust.estimate_silhouette(mine, model.labels_, sample_size=200, confidence=0.9999)
    assert estimate.low < xclust.silhouette_score(rows, truth) < estimate.high
    return model.cluster_centers_.tolist(), estimate


@on_ranks
def test_a_default_fit_of_many_clusters(rank):
    rows = np.random.default_rng(0).normal(size=(12_000, 8)).astype(np.float32)
    model = xclust.KMeans(2000).fit(sharded(np.split(rows, [9000, 9000])[rank]))
    assert model.inertia_ == pytest.approx(-model.score(rows), rel=1e-5)
    assert rank or model.inertia_ < 1.05 * xclust.KMeans(2000).fit(rows).inertia_
    return model.cluster_centers_.tolist()


@on_ranks
def test_partial_fit(rank):
    model = xclust.MiniBatchKMeans(4)
    for start in range(3):
        model.partial_fit(sharded(own(X, rank)[start::3]))
    assert -model.score(X) == pytest.approx(xclust.wcss_score(X, Y))
    return model.cluster_centers_.tolist()


@on_ranks
def test_select_k_and_representatives(rank, backend):
    rows = sharded(backend.array(own(X, rank)))
    selection = xclust.select_k(rows, [3, 4, 5], labels_true=own(Y, rank), random_state=0)
    assert (selection.best_k, selection.scores[4]["adjusted_rand"]) == (4, 1)
    found = {
        label: backend.host(numbers).tolist() for label, numbers in xclust.representatives(rows, own(Y, rank)).items()
    }
    assert found == {label: numbers.tolist() for label, numbers in xclust.representatives(X, Y).items()}
    return repr(selection)


@every_cut
@on_ranks
def test_labels_of_every_kind(rank, cuts):
    mixed = [["a", "b", 7, 9][label] for label in Y]  # some ranks have only numbers
    noisy = np.where(np.arange(240) > 230, np.nan, Y)
    labelings = {"mixed": mixed, "text": np.array(list("wxyz"))[Y], "noisy": noisy}
    options = {"noise_label": np.nan, "indices": ["silhouette", "purity"]}
    mine = {name: own(labels, rank, cuts) for name, labels in labelings.items()}
    comparison = xclust.compare(sharded(own(X, rank, cuts)), mine, labels_true=own(Y > 1, rank, cuts), **options)
    expected = xclust.compare(X, labelings, labels_true=Y > 1, **options)
    assert repr(comparison) == repr(expected)
    assert list(comparison["mixed"].clusters) == [7, 9, "a", "b"]
    assert xclust.match_labels(own(mixed, rank, cuts), sharded(own(Y, rank, cuts))) == {0: "a", 1: "b", 2: 7, 3: 9}
    alone = xclust.evaluate(None, sharded(own(Y % 2, rank, cuts)), labels_true=own(Y, rank, cuts))
    assert alone["adjusted_rand"] == pytest.approx(metrics.adjusted_rand_score(Y, Y % 2))


CONTAINERS = {
    "lists": np.ndarray.tolist,
    "batches": lambda rows: np.array_split(rows, 3),
    "frames": lambda rows: pd.DataFrame(rows).add_prefix("c"),
    "streams": lambda rows: xclust.stream(np.array_split(rows, 2)) if len(rows) else [],
    "sparse": sparse.csr_array,
    "bfloat16": lambda rows: torch.tensor(rows, dtype=torch.bfloat16, requires_grad=True),
}


@pytest.mark.parametrize("container", CONTAINERS)
@on_ranks
def test_a_shard_may_be_any_container(rank, container):
    values = X.round()
    rows = sharded(CONTAINERS[container](own(values, rank)))
    model = xclust.KMeans(4, random_state=0).fit(rows)
    assert model.inertia_ == pytest.approx(xclust.wcss_score(values, Y), rel=1e-5)
    assert xclust.silhouette_score(rows, model.labels_) == pytest.approx(metrics.silhouette_score(values, Y), abs=1e-5)
    return list(getattr(model, "feature_names_in_", []))


@on_ranks
def test_wide_sparse_rows(rank):
    whole = sparse.hstack([sparse.csr_array(X), sparse.eye_array(240, 9000, k=5000)], format="csr")
    rows = sharded(own(whole, rank))
    model = xclust.KMeans(4, random_state=0).fit(rows)
    assert model.inertia_ == pytest.approx(xclust.wcss_score(whole, Y))
    assert np.array_equal(model.predict(rows), model.labels_)
    assert xclust.silhouette_score(rows, model.labels_) == pytest.approx(metrics.silhouette_score(whole, Y))
    return model.cluster_centers_.shape


@on_ranks
def test_a_dtensor_that_is_split_by_rows(rank):
    from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

    mesh = DeviceMesh("cpu", [0, 1, 2])
    rows, labels = (distribute_tensor(torch.tensor(values[:-1]), mesh, [Shard(0)]) for values in (X, Y))
    expected = metrics.silhouette_samples(X[:-1], Y[:-1])
    assert xclust.silhouette_samples(rows, labels).numpy() == pytest.approx(expected[80 * rank :][:80])
    assert xclust.rand_score(labels, xclust.KMeans(4).fit_predict(rows)) == 1
    whole = rows.redistribute(placements=[Replicate()])
    with collectives() as sizes:
        assert xclust.silhouette_score(whole, Y[:-1]) == pytest.approx(expected.mean())
    assert not sizes
    with pytest.raises(ValueError, match="split by rows"):
        xclust.silhouette_score(whole.redistribute(placements=[Shard(1)]), labels)


@on_ranks
def test_two_ranks_of_a_subgroup(rank):
    group = torch.distributed.new_group([1, 2])
    if rank == 0:
        with pytest.raises(ValueError, match="no member"):
            sharded(X, group=group)
        return
    rows = sharded(own(X, rank), group=group)
    with torch.inference_mode():
        labels = xclust.KMeans(4).fit_predict(rows)
        assert xclust.silhouette_score(rows, labels) == pytest.approx(metrics.silhouette_score(X, Y))


FAULTS = {
    "NaN": ({"X": np.r_[X[:79], [[np.nan] * 6]]}, "NaN in row 239"),
    "width": ({"X": X[:80, :5]}, "disagree on the number of columns of X: rank 1 has 6, but rank 2 has 5"),
    "dtype": ({"X": X[:80].astype("float32")}, "disagree on the dtype"),
    "axes": ({"X": X[:80, :, None]}, "must have the shape"),
    "length": ({"labels": Y[:79]}, "labels has 79 values but X has 80"),
    "label": ({"labels": Y[:80] + 0.5}, "has the value 0.5"),
    "weight": ({"sample_weight": -WEIGHTS[:80]}, "sample_weight is -1"),
    "no weights": ({"sample_weight": None}, "disagree on sample_weight"),
    "option": ({"metric": "unheard of"}, "disagree on metric"),
}


@pytest.mark.parametrize("fault", FAULTS)
@on_ranks
def test_an_error_on_one_rank_is_raised_on_all(rank, backend, fault):
    mine = slice(80 * rank, 80 * rank + 80)
    good = {"X": X[mine], "labels": Y[mine], "sample_weight": np.ones(80)}
    changes, message = FAULTS[fault]

    def score(X, **arguments):
        return xclust.wcss_score(sharded(backend.array(X)), **arguments)

    with pytest.raises(ValueError, match=message) as caught:
        score(**good | (changes if rank == 2 else {}))
    assert "disagree" in message or caught.value.__notes__ == ["Rank 2 raised this error."]
    assert score(**good) == pytest.approx(xclust.wcss_score(X, Y))  # the group is still of use


@on_ranks
def test_other_disagreements(rank):
    rows = sharded(own(X, rank, "unequal"))
    labels = own(Y, rank, "unequal")
    with pytest.raises(ValueError, match="disagree on n_clusters: rank 0 has 0, but rank 1 has 1"):
        xclust.KMeans(rank).fit(rows)
    with pytest.raises(ValueError, match="disagree on init"):
        xclust.KMeans(1, init=rows.part[:1]).fit(rows)
    with pytest.raises(ValueError, match="disagree on the function"):
        (xclust.wcss_score if rank else xclust.dunn_score)(rows, labels)
    with pytest.raises(RuntimeError, match="went different ways"):
        xclust.compare(rows, [labels] * (1 + rank))
    with pytest.raises(ValueError, match="disagree on the columns"):
        xclust.KMeans(2).fit(sharded(pd.DataFrame(rows.part).add_prefix(f"{rank}")))
    with pytest.raises(ValueError, match="0 sample"):
        xclust.KMeans(2).fit(sharded([]))
    with pytest.raises(xclust.UndefinedIndexError):
        xclust.silhouette_score(rows, 0 * labels)
    assert xclust.wcss_score(rows, labels) == pytest.approx(xclust.wcss_score(X, Y))


@on_ranks
def test_what_cannot_work_across_ranks_is_refused_by_name(rank):
    rows = sharded(own(X, rank))
    labels = own(Y, rank)
    calls = {
        "disco": lambda: xclust.disco_score(rows, labels),
        "connectivity": lambda: xclust.evaluate(rows, labels, indices=["connectivity"]),
        "Index": lambda: xclust.evaluate(rows, labels, indices=xclust.Index(len, better="lower")),
        "precomputed": lambda: xclust.silhouette_score(rows, labels, metric="precomputed"),
        "BalancedKMeans": lambda: xclust.BalancedKMeans(2).fit(rows),
        "BatchedKMeans": lambda: xclust.BatchedKMeans(2).fit(rows),
        "function as init": lambda: xclust.KMeans(2, init=print).fit(rows),
        "stability": lambda: xclust.stability(rows, xclust.KMeans(2)),
        "Birch": lambda: xclust.select_k(rows, [2], estimator=cluster.Birch()),
        "scorer": lambda: xclust.scorer("wcss")(xclust.KMeans(2).fit(X), rows),
        "plot.clusters": lambda: xclust.plot.clusters(rows, labels),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"{name}.* does not work on sharded rows"):
            call()


@on_ranks
def test_an_iteration_takes_two_collectives_whatever_the_rows(rank, backend):
    init = np.random.default_rng(0).normal(size=(40, 16))

    def last_iterations(n_rows):
        rows = sharded(backend.array(np.random.default_rng(rank).normal(size=(n_rows, 16))))
        totals = []
        for max_iter in 2, 5:
            with collectives() as sizes:
                assert xclust.KMeans(40, init=init, tol=0, max_iter=max_iter).fit(rows).n_iter_ == max_iter
            totals.append([len(sizes), sum(sizes)])
        return (np.diff(totals, axis=0)[0] / 3).tolist()

    count, n_bytes = last_iterations(400)
    assert last_iterations(1500) == [count, n_bytes]
    assert count == 2
    assert n_bytes < 4096 + 1.1 * 40 * 17 * 8  # the opening, and the sums


@on_ranks
def test_memory_does_not_grow_with_the_rows_of_other_ranks(rank):
    def peak(n_others):
        rows = np.random.default_rng(rank).normal(size=(n_others if rank else 100, 64)).astype(np.float32)
        with xclust.config_context(working_memory=1, fused_kernels=False), collectives() as sizes:
            tracemalloc.start()
            try:
                xclust.evaluate(
                    sharded(rows),
                    np.arange(len(rows)) % 4,
                    indices=["silhouette", "davies_bouldin", "dunn", "point_biserial"],
                )
                return tracemalloc.get_traced_memory()[1], max(sizes)
            finally:
                tracemalloc.stop()

    peak(100)  # so that imports do not count
    (before, _), (after, sent) = peak(1500), peak(3000)  # the others' rows grow by 750 KiB
    assert sent < 2**20 / 4
    assert rank or after < before + 100 * 2**10


@on_ranks
def test_arrays_are_not_pickled(rank, backend):
    from xclust._arrays.libraries import Place
    from xclust._data.ranks.packing import pack, unpack

    array = backend.array(X)
    value = {"host": X.T[::2], "there": (array, array[:0, :], array > 0), "names": np.array(["a", 1], object)}
    packed, sections = pack(value, torch.device("cuda" if backend.is_gpu else "cpu"))
    assert sections.pickle_end - sections.arrays_end < 1000
    found = unpack(packed, sections, Place.of(array))
    assert (found["host"].tolist(), found["names"].tolist()) == (X.T[::2].tolist(), ["a", 1])
    assert [backend.host(part).tolist() for part in found["there"]] == [X.tolist(), [], (X > 0).tolist()]


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        sharded(X)
