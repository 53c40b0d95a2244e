import json
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import zscore
from sklearn import metrics

import xclust
from tests import datasets, reference
from xclust.evaluation import _evaluator
from xclust.indices.external._contingency import Contingency
from xclust.indices.registry import INDICES

DOCS = Path(__file__).parents[2] / "docs"
POINTS, PAIRS = [[0.0], [2], [10], [12]], [0, 0, 1, 1]
X, LABELS = datasets.make("blobs", 120, 3, 4, "float64")
TRUTH = np.random.default_rng(0).permutation(120) // 50 + (LABELS > 1)


def test_default_report(backend):
    report = xclust.evaluate(backend.array(X), backend.array(LABELS), labels_true=backend.array(TRUTH))
    expected = {
        "silhouette": metrics.silhouette_score(X, LABELS),
        "calinski_harabasz": metrics.calinski_harabasz_score(X, LABELS),
        "davies_bouldin": metrics.davies_bouldin_score(X, LABELS),
        "adjusted_rand": metrics.adjusted_rand_score(TRUTH, LABELS),
        "adjusted_mutual_info": metrics.adjusted_mutual_info_score(TRUTH, LABELS),
    }
    assert list(report) == list(expected)
    assert dict(report) == pytest.approx(expected)
    assert {type(value) for value in report.values()} == {float}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_index_with_noise(backend, metric):
    report = xclust.evaluate(
        backend.array(X), backend.array(LABELS), indices=list(INDICES), labels_true=TRUTH, metric=metric, noise_label=1
    )
    kept = LABELS != 1
    assert report.noise_share == pytest.approx(1 - kept.mean())
    assert list(report.clusters) == [0, 2, 3]
    for name, index in INDICES.items():
        if index.is_external:
            expected = index.function(TRUTH[TRUTH != 1], LABELS[TRUTH != 1])
        elif index.judges_noise:
            expected = index.function(X, LABELS, metric=metric, noise_label=1)
        else:
            expected = index.function(X[kept], LABELS[kept], metric=metric)
        assert report[name] == pytest.approx(expected), name


@pytest.mark.parametrize("shared", ["euclidean", "cosine", "manhattan"])
def test_an_index_may_have_its_own_metric(backend, shared):
    own = ["euclidean", "cosine", "l1", "sqeuclidean"]
    indices = {metric: ("silhouette", {"metric": metric}) for metric in own}
    indices |= {"raw": ("davies_bouldin", {"metric": "l2"}), "unit": ("davies_bouldin", {"metric": "cosine"})}
    report = xclust.evaluate(backend.array(X), LABELS, indices=indices, metric=shared, noise_label=0)
    rows, labels = X[LABELS != 0], LABELS[LABELS != 0]
    for metric in own:
        assert report[metric] == pytest.approx(metrics.silhouette_score(rows, labels, metric=metric))
    assert report["raw"] == pytest.approx(metrics.davies_bouldin_score(rows, labels))
    assert report["unit"] == pytest.approx(metrics.davies_bouldin_score(reference.unit_rows(rows), labels))
    assert report.clusters[2].silhouette == pytest.approx(
        reference.silhouettes(rows, labels, shared)[labels == 2].mean()
    )


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 1), ("cosine", 1), ("sqeuclidean", 2)])
def test_table_of_clusters(backend, metric, power):
    names = np.array(list("dcba"))
    clusters = xclust.evaluate(backend.array(X), names[LABELS], metric=metric).clusters
    rows = reference.unit_rows(X) if metric == "cosine" else X
    centroids = np.array([rows[code == LABELS].mean(axis=0) for code in range(4)])
    nearest = reference.squares_to(centroids, centroids).argsort(axis=1)[:, 1]
    for code, name in enumerate(names):
        members = code == LABELS
        scatter = np.mean(np.linalg.norm(rows[members] - centroids[code], axis=1) ** power)
        silhouette = reference.silhouettes(X, LABELS, metric)[members].mean()
        assert clusters[name] == (
            members.sum(),
            pytest.approx(scatter),
            names[nearest[code]],
            pytest.approx(silhouette),
            None,
            None,
        )


@pytest.mark.parametrize("metric", ["manhattan", "precomputed"])
def test_metrics_without_centroids(backend, metric):
    data = reference.distance_matrix(X, "manhattan") if metric == "precomputed" else X
    report = xclust.evaluate(backend.array(data), LABELS, metric=metric)
    assert dict(report) == {"silhouette": pytest.approx(reference.silhouettes(X, LABELS, "manhattan").mean())}
    assert list(report.clusters.to_records()[0]) == ["label", "size", "silhouette"]


def test_sampled_silhouette_stays_sampled():
    options = {"sample_size": 30, "random_state": np.random.default_rng(3)}
    report = xclust.evaluate(X, LABELS, indices={"quick": ("silhouette", options)})
    assert report["quick"] == xclust.silhouette_score(X, LABELS, sample_size=30, random_state=3)
    assert report.clusters[0].silhouette is None


@pytest.mark.parametrize(("labels", "cause"), [([5] * 4, "1 cluster"), ([0, 1, 2, 3], "4 cluster"), ([-1] * 4, "0 cl")])
def test_undefined_cells_keep_their_cause(backend, labels, cause):
    report = xclust.evaluate(backend.array(POINTS), labels, indices=list(INDICES), labels_true=PAIRS, noise_label=-1)
    assert set(report.causes) == {name for name, value in report.items() if math.isnan(value)}
    assert cause in report.causes["silhouette"]
    assert report.causes["dunn"] in repr(report)
    assert "wcss" not in report.causes
    assert report["rand"] == xclust.rand_score(PAIRS, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": ["silhouette_score"]}, "one of 'silhouette'"),
        ({"indices": [("dunn", {})]}, "list of indices"),
        ({"indices": []}, "empty"),
        ({"indices": ["rand"]}, "needs labels_true"),
        ({"indices": {"k": "dunn"}}, "cannot name"),
        ({"indices": {"a": {"p": 1}}}, r"\(name, options\)"),
        ({"indices": {"a": ("dunn", {"linkage": "single"})}}, "no option 'linkage'.*between"),
        ({"indices": {"a": ("dunn", {"noise_label": 0})}}, "no option 'noise_label'"),
        ({"indices": {"a": ("dunn", {"between": "ward"})}}, "between must be"),
        ({"indices": {"a": ("v_measure", {"beta": -1})}, "labels_true": PAIRS}, "beta"),
        ({"indices": ["dunn"], "metric": "manhattan"}, "no metric 'manhattan'"),
        ({"indices": {"a": ("dunn", {"metric": "l2"})}, "metric": "precomputed"}, "rows or distances"),
        ({"metric": "hamming"}, "metric must be"),
    ],
)
def test_bad_requests_fail_before_the_rows_are_read(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xclust.evaluate(object(), PAIRS, **options)


def test_work_is_shared(monkeypatch):
    calls = []
    for owner, name in [(_evaluator, "read_rows"), (Contingency, "count")]:
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original, name=name, **kw: calls.append(name) or f(*a, **kw))
    xclust.compare(X, [LABELS, TRUTH], indices=list(INDICES), labels_true=TRUTH)
    assert calls == ["read_rows", "count", "count"]


@pytest.mark.parametrize("form", ["mapping", "list", "array"])
def test_compare(backend, form):
    both = [TRUTH, LABELS, 0 * LABELS]
    labelings = {"mapping": dict(enumerate(both)), "list": both, "array": backend.array(both)}[form]
    comparison = xclust.compare(backend.array(X), labelings)
    expected = [metrics.davies_bouldin_score(X, labels) for labels in both[:2]]
    assert [comparison[key]["davies_bouldin"] for key in (0, 1)] == pytest.approx(expected)
    assert comparison.best("davies_bouldin") == comparison.best("silhouette") == np.argmin(expected)


def test_best_needs_a_value():
    comparison = xclust.compare(POINTS, [[0] * 4])
    with pytest.raises(ValueError, match="1 cluster"):
        comparison.best("silhouette")
    with pytest.raises(ValueError, match="one of 'silhouette'"):
        comparison.best("dunn")


@pytest.mark.parametrize(
    ("labelings", "message"),
    [(PAIRS, "use evaluate"), (np.array(PAIRS), "use evaluate"), ({}, "empty"), ({"a": PAIRS, "b": [0]}, "'b' has 1")],
)
def test_bad_labelings(labelings, message):
    with pytest.raises(ValueError, match=message):
        xclust.compare(POINTS, labelings)


@pytest.mark.parametrize("source", ["stream", "dask"])
def test_rows_in_blocks(source):
    rows = (
        xclust.stream(np.split(X, [7, 70]))
        if source == "stream"
        else pytest.importorskip("dask.array").from_array(X, 70)
    )
    indices = {"a": "silhouette", "b": ("calinski_harabasz", {"metric": "cosine"}), "c": "adjusted_rand"}
    found, expected = (xclust.evaluate(r, LABELS, indices=indices, labels_true=TRUTH, noise_label=2) for r in (rows, X))
    assert dict(found) == pytest.approx(dict(expected))
    assert np.array(list(found.clusters.values())) == pytest.approx(np.array(list(expected.clusters.values())))


def test_results_are_read_only_and_pickle_without_arrays(backend):
    comparison = xclust.compare(backend.array(X), {"a": backend.array(LABELS)}, labels_true=TRUTH)
    data = pickle.dumps(comparison)
    assert not re.search(b"numpy|torch|cupy|array_api", data)
    assert pickle.loads(data) == comparison
    assert pickle.loads(data)["a"].clusters == comparison["a"].clusters
    with pytest.raises(TypeError):
        comparison["a"]["silhouette"] = 1
    with pytest.raises(AttributeError):
        comparison["a"].noise_share = 1


def test_records_are_strict_json():
    labelings = {np.int64(1): [b"a", b"a", b"b", b"b"], (2, "x"): [0] * 4}
    comparison = xclust.compare([[0], [0], [5], [5]], labelings, indices=["dunn"])
    assert comparison.to_records() == [
        {"labeling": 1, "n_clusters": 2, "dunn": "Infinity"},
        {"labeling": "(2, 'x')", "n_clusters": 1, "dunn": None},
    ]
    for result in (comparison, *comparison.values(), comparison[1].clusters):
        assert json.loads(json.dumps(result.to_records(), allow_nan=False)) == result.to_records()


def test_html_escapes_the_users_text():
    comparison = xclust.compare(POINTS, {"<i>": ["<i>"] * 4}, indices={"<i>": "dunn"})
    for result in (comparison, comparison["<i>"], comparison["<i>"].clusters):
        assert "<i>" not in result._repr_html_()
        assert "&lt;i&gt;" in result._repr_html_()


def test_long_tables_print_their_ends():
    numbers = np.arange(4000)
    clusters = xclust.evaluate(numbers[:, None], numbers // 2, indices=["wcss"]).clusters
    assert len(clusters.to_records()) == 2000
    assert len(repr(clusters).splitlines()) < 30 > clusters._repr_html_().count("<tr>")
    assert "\n1999 " in repr(clusters)


def test_plot_is_imported_on_demand():
    code = "import sys, xclust; assert 'matplotlib' not in sys.modules; xclust.plot.silhouette"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=DOCS.parent)


def test_docs_table_matches_the_registry():
    rows = re.findall(r"^\| `(\w+)` \| (higher|lower) \| (\S+) to (\S+) \|", (DOCS / "indices.md").read_text(), re.M)
    found = {name: (direction, (float(low), float(high))) for name, direction, low, high in rows}
    assert found == {name: (index.direction, index.range) for name, index in INDICES.items()}


def test_discarding_rows_does_not_raise_the_agreement():
    rows, truth = np.arange(12.0)[:, None], np.arange(12) // 6
    labelings = {"nearly right": np.arange(12) // 7, "mostly noise": [0, 0] + [-1] * 8 + [1, 1]}
    comparison = xclust.compare(rows, labelings, labels_true=truth, noise_label=-1)
    assert comparison.best("adjusted_rand") == "nearly right"
    assert "only adjusted_rand, adjusted_mutual_info, disco can compare them fairly" in repr(comparison)


def test_a_comparison_tells_which_rows_are_noise_not_how_many():
    first, renamed, last = [-1, 0, 1, 1], [-1, 5, 5, 2], [0, 0, 1, -1]
    assert xclust.compare(POINTS, [first, renamed], noise_label=-1).has_same_rows
    assert not xclust.compare(POINTS, [first, last], noise_label=-1).has_same_rows


def test_majority_and_purity_among_the_rows_of_known_class():
    labels, truth = [0, 0, 0, 0, 1, 1, 2, math.nan], ["b", "b", "a", None, "c", "a", None, "a"]
    report = xclust.evaluate(np.arange(8)[:, None], labels, labels_true=truth, noise_label=math.nan, indices=["purity"])
    assert [cluster[-2:] for cluster in report.clusters.values()] == [("b", 2 / 3), ("a", 0.5), (None, None)]
    assert report["purity"] == 4 / 6
    assert len(repr(report.clusters).splitlines()) == 4


def test_a_bad_noise_row_costs_only_the_index_that_judges_it():
    report = xclust.evaluate(np.r_[X, [[np.nan] * 3]], [*LABELS, -1], indices=["disco", "wcss"], noise_label=-1)
    assert "NaN in row 120" in report.causes["disco"]
    assert report["wcss"] == pytest.approx(xclust.wcss_score(X, LABELS))


def test_correlation_is_cosine_of_rows_less_their_means(backend):
    rows = np.c_[X, X**2][:50] + 100 * np.arange(50)[:, None]
    report = xclust.evaluate(backend.array(rows), LABELS[:50], indices="all", metric="correlation")
    expected = dict(xclust.evaluate(zscore(rows, axis=1) / np.sqrt(6), LABELS[:50], indices="all"))
    expected["silhouette"] = metrics.silhouette_score(rows, LABELS[:50], metric="correlation")
    assert dict(report) == pytest.approx(expected)


def test_results_stored_by_the_first_release():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "results_format_1.pickle").read_bytes())
    for result, text in stored.values():
        printed = iter(repr(result).split())  # a comparison prints one more column today
        assert all(word in printed for word in text.split())
    assert repr(stored["report"][0]) == stored["report"][1]
    assert stored["report"][0].clusters["a"] == xclust.results.Cluster(2, 1.0, "b", pytest.approx(0.79798))
    assert stored["comparison"][0].best("silhouette") == "two"
    assert len(set(stored["selection"][0].model.predict([[0], [30]]).tolist())) == 2


@pytest.mark.parametrize(
    ("n_remote", "weight", "winner"),
    [(1, 1, "halves"), (9, 1, "halves"), (24, 1, "remote"), (1, 24, "remote"), (24, 0.01, "remote")],
)
def test_splitting_off_stray_rows_does_not_win(n_remote, weight, winner):
    side = np.repeat([0, 1, 2], [100, 100, n_remote])
    rows = np.random.default_rng(0).normal(size=(len(side), 2)) + np.array([0, 8, 500])[side, None]
    labelings = {"remote": side == 2, "halves": side > 0}
    weights = np.where(side == 2, weight, 1)
    comparison = xclust.compare(
        rows, labelings, indices=["silhouette", "purity"], labels_true=side == 2, sample_weight=weights
    )
    assert comparison["remote"]["silhouette"] > comparison["halves"]["silhouette"]
    assert comparison.choices == {"silhouette": winner, "purity": "remote"}
    assert ("stray rows off one big cluster: remote." in repr(comparison)) == (winner == "halves")
    assert "largest_share" in repr(comparison)
    alone = xclust.compare(rows, {"remote": side == 2, "one": 0 * side}, sample_weight=weights)
    assert alone.best("silhouette") == "remote"


def test_a_comparison_has_the_index_that_its_note_recommends():
    side = np.arange(60) % 2
    rows = np.random.default_rng(0).normal(size=(60, 2)) + 9 * side[:, None]
    labelings = [side, np.where(np.arange(60) < 9, -1, side)]
    comparison = xclust.compare(rows, labelings, noise_label=-1)
    assert comparison[1]["disco"] == pytest.approx(xclust.disco_score(rows, labelings[1], noise_label=-1))
    assert repr(comparison).endswith("only disco can compare them fairly.")
    assert "disco" not in repr(xclust.compare(rows, labelings, noise_label=-1, indices="silhouette")).lower()


@pytest.mark.parametrize("rows", [None, ["never", "read"]])
def test_a_report_from_labels_alone(backend, rows):
    labels, truth = backend.array([0, 0, 1, 1, 1, -1]), backend.array([5, 5, 5, 7, 7, 7])
    report = xclust.evaluate(rows, labels, labels_true=truth, indices=["rand"], noise_label=-1)
    assert (report["rand"], report.noise_share) == pytest.approx((9 / 15, 1 / 6))
    assert dict(report.clusters) == {0: (2, None, None, None, 5, 1), 1: (3, None, None, None, 7, 2 / 3)}


def test_without_rows_the_defaults_are_the_external_indices():
    assert xclust.compare(None, [[0, 0, 1], [0, 1, 1]], labels_true=[1, 2, 2]).choices == {
        "adjusted_rand": 1,
        "adjusted_mutual_info": 1,
    }
    with pytest.raises(TypeError, match="dunn needs the rows"):
        xclust.evaluate(None, [0, 0, 1], labels_true=[1, 2, 2], indices=["rand", "dunn"])
    with pytest.raises(ValueError, match="labels has 2 values but labels_true has 3"):
        xclust.evaluate(None, [0, 1], labels_true=[1, 2, 2])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("nmi", "normalized_mutual_info"),
        ("ARI", "adjusted_rand"),
        ("vi", "variation_of_information"),
        ("silhouette_score", "silhouette"),
        ("Davies-Bouldin", "davies_bouldin"),
        ("accuracy", "matched_accuracy"),
        ("calinski_harabaz", "calinski_harabasz"),
    ],
)
def test_an_unknown_index_gets_a_suggestion(given, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'") as caught:
        xclust.evaluate([[0], [1]], [0, 1], indices=[given])
    assert "xie_beni" not in str(caught.value)


@pytest.mark.parametrize(("largest", "others", "is_barred"), [(9, 1, False), (1500, 14, True), (5000, 20, False)])
def test_what_is_stray_depends_on_the_largest_cluster(largest, others, is_barred):
    labels = np.repeat([0, 1], [largest, others])
    assert bool(xclust.evaluate(np.arange(len(labels))[:, None], labels, indices="wcss").barred) == is_barred


def test_all_indices_of_wide_sparse_rows_are_those_that_take_them():
    rows = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 5000))])
    report = xclust.evaluate(rows, LABELS, indices="all")
    assert "dunn" not in report
    assert dict(report) == pytest.approx(dict(xclust.evaluate(X, LABELS, indices=list(report))))
