"""Every public function and estimator on a GPU that is not the current one, against its answer on the host."""

import inspect
from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array

import xclust
from tests.backends import BACKENDS
from tests.calls import CALLS, assert_same
from tests.datasets import make

X, LABELS = make("blobs", 150, 20, 3)
X[:, :3] += 5 * np.eye(3, dtype=X.dtype)[LABELS]
OTHER_LABELS = np.where(np.arange(150) % 7, LABELS, 3)
WEIGHTS = 1 + np.arange(150) % 3 / 2
QUICK = {"n_init": 1, "max_iter": 3, "random_state": 0}


def _external(function, put):
    result = function(put(LABELS), put(OTHER_LABELS))
    return tuple(result.items()) if isinstance(result, dict) else result


def _internal(function, put):
    return function(put(X), put(LABELS))


def _codebook(put):
    model = xclust.KMeans.from_centers(put(X[:5]))
    return model.cluster_centers_, model.predict(put(X)), *model.nearest(put(X), 2), model.score(put(X))


def _stream_of_batches(put):
    model = xclust.MiniBatchKMeans(3, random_state=0)
    for rows in slice(0, 75), slice(75, 150):
        model.partial_fit(put(X[rows]), sample_weight=put(WEIGHTS[rows]))
    return model.cluster_centers_, model.labels_


def _balanced(put):
    model = xclust.BalancedKMeans(3, size_max=put([40, 50, 70]), init=put(X[:3]), max_iter=2).fit(put(X))
    return model.inertia_, model.cluster_centers_, model.labels_


def _batched(put):
    problems = put(X.reshape(2, 75, -1))
    model = xclust.BatchedKMeans(3, **QUICK).fit(problems, sample_weight=put(WEIGHTS.reshape(2, 75)))
    return model.inertia_, model.cluster_centers_, model.predict(problems), model.transform(problems)


def _weighted_report(put):
    options = {"labels_true": put(OTHER_LABELS), "sample_weight": put(WEIGHTS), "noise_label": 2}
    return tuple(xclust.evaluate(put(X), put(LABELS), **options).values())


def _weighted_selection(put):
    model = xclust.KMeans(refine=False, **QUICK)
    found = xclust.select_k(put(X), [2, 3, 4], estimator=model, sample_weight=put(WEIGHTS), random_state=0)
    return found.best_k


def _stability(put):
    return xclust.stability(
        put(X), xclust.KMeans(3, refine=False, **QUICK), n_resamples=2, sample_weight=put(WEIGHTS), random_state=0
    ).adjusted_rand


def _scorer(put):
    return xclust.scorer("davies_bouldin")(xclust.KMeans.from_centers(put(X[:3])), put(X))


def _representatives(put):
    return tuple(xclust.representatives(put(X), put(LABELS), 2).values())


def _list_of_batches(put):
    return xclust.wcss_score([put(X[:70]), put(X[70:])], [put(LABELS[:70]), put(LABELS[70:])])


def _list_of_rows(put):
    return xclust.wcss_score([put(row) for row in X], put(LABELS))


def _precomputed(put):
    return xclust.silhouette_samples(put(np.abs(X[:, :1] - X[:, 0])), put(LABELS), metric="precomputed")


def _stream(put):
    rows = xclust.stream([X[:70], X[70:]], device=put(X).device)
    return xclust.silhouette_samples(rows, LABELS), xclust.KMeans(3, init=X[:3], max_iter=2).fit(rows).predict(rows)


def _other_silhouettes(put):
    kinds = [{"between": "mean_other"}, {"between": "furthest"}, {"metric": "manhattan"}, {"metric": "cosine"}]
    values = [xclust.silhouette_samples(put(X[:, :4]), put(OTHER_LABELS), **options) for options in kinds]
    return *values, *xclust.silhouette_samples(put(X), put(OTHER_LABELS), return_neighbors=True)


def _sparse_rows(put):
    model = xclust.KMeans(3, init=put(X[:3]), max_iter=2).fit(csr_array(X), sample_weight=put(WEIGHTS))
    return model.predict(put(X)), xclust.davies_bouldin_score(csr_array(X), put(LABELS))


def _given_table(put):
    return xclust.mutual_info_score(None, None, contingency=put(np.arange(6).reshape(2, 3)))


def _plots(put):
    from matplotlib.figure import Figure

    axes = xclust.plot.clusters(put(X), put(LABELS), ax=Figure().subplots())
    return *np.abs(axes.get_xlim()), *xclust.plot.silhouette(put(X), put(LABELS), ax=Figure().subplots()).get_xlim()


def _first_parameters(name):
    return list(inspect.signature(getattr(xclust, name)).parameters)[:2]


FUNCTIONS = [name for name in xclust.__all__ if inspect.isfunction(getattr(xclust, name))]
CASES = {
    **{
        name: partial(_external, getattr(xclust, name))
        for name in FUNCTIONS
        if "labels_pred" in _first_parameters(name)
    },
    **{
        name: partial(_internal, getattr(xclust, name))
        for name in FUNCTIONS
        if _first_parameters(name) == ["X", "labels"]
    },
    **{name: partial(_internal, call) for name, call in CALLS.items() if name in xclust.__all__},
    "BalancedKMeans": _balanced,
    "BatchedKMeans": _batched,
    "from_centers": _codebook,
    "partial_fit": _stream_of_batches,
    "weighted evaluate": _weighted_report,
    "select_k": _weighted_selection,
    "stability": _stability,
    "scorer": _scorer,
    "representatives": _representatives,
    "list of batches": _list_of_batches,
    "list of rows": _list_of_rows,
    "precomputed": _precomputed,
    "stream": _stream,
    "other silhouettes": _other_silhouettes,
    "sparse rows": _sparse_rows,
    "given table": _given_table,
    "plot": _plots,
}


def test_no_public_name_is_left_out():
    estimators = [name for name in xclust.__all__ if hasattr(getattr(xclust, name), "fit")]
    needs_no_case = {"config_context", "get_config", "set_config", "sharded"}  # the last is run in tests/ranks
    assert {*FUNCTIONS, *estimators} - CASES.keys() == needs_no_case


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_that_of_the_host(gpu, name):
    with xclust.config_context(fused_kernels=False):
        expected = CASES[name](np.asarray)
    assert_same(CASES[name](gpu.on_last_device), expected, 1e-4)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("name", CASES)
def test_no_result_depends_on_the_order_of_a_gpus_threads(ledger, name):
    with xclust.config_context(fused_kernels=False):
        assert not ledger.cost(CASES[name], BACKENDS["cuda"].array)["unrepeatable"], ledger.worst("unrepeatable")
