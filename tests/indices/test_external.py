"""The indices that compare two labelings."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_matrix
from scipy.stats import entropy
from sklearn.metrics import cluster as sklearn

import xclust
from xclust.indices.external._contingency import Contingency
from xclust.indices.registry import INDICES

EXTERNAL = {name: index for name, index in INDICES.items() if index.is_external}
MEANS = [{"average_method": method} for method in ("min", "geometric", "arithmetic", "max")]
OPTIONS = {"normalized_mutual_info": MEANS, "adjusted_mutual_info": MEANS, "v_measure": [{"beta": 0.3}, {"beta": 2.0}]}
SHARED = [(name, o) for name in EXTERNAL if hasattr(sklearn, f"{name}_score") for o in [{}, *OPTIONS.get(name, [])]]


def related(n, classes, clusters, seed=0):
    rng = np.random.default_rng(seed)
    true = (classes * rng.random(n) ** 2).astype(int)
    return true, np.where(rng.random(n) < 0.5, true % clusters, rng.integers(clusters, size=n))


CASES = {
    "few labels": related(300, 3, 5),
    "many labels": related(400, 90, 40),
    "the same": ([0, 0, 1, 2], [5, 5, -1, 3]),
    "independent": ([0, 0, 1, 1], [0, 1, 0, 1]),
    "one and one": ([0] * 5, [1] * 5),
    "one and some": ([0] * 5, [0, 0, 1, 1, 2]),
    "some and one": ([0, 0, 1, 1, 2], [0] * 5),
    "one and singletons": ([0] * 5, range(5)),
    "singletons": (range(5), range(5)),
    "one row": ([0], [1]),
}
every_case = pytest.mark.parametrize("case", CASES)


@every_case
def test_against_scikit_learn(backend, case):
    true, pred = map(np.array, CASES[case])
    for name, options in SHARED:
        expected = getattr(sklearn, f"{name}_score")(true, pred, **options)
        found = INDICES[name].function(backend.array(true), backend.array(pred), **options)
        assert type(found) is float
        assert found == pytest.approx(expected, abs=1e-10), (name, options)
    for name in ("contingency_matrix", "pair_confusion_matrix"):
        found = getattr(xclust, name)(backend.array(true), backend.array(pred))
        np.testing.assert_array_equal(backend.host(found), getattr(sklearn, name)(true, pred), strict=True)


@every_case
def test_against_the_dense_table(backend, case):
    true, pred = map(np.array, CASES[case])
    table, pairs = sklearn.contingency_matrix(true, pred), sklearn.pair_confusion_matrix(true, pred)
    either = pairs.sum() - pairs[0, 0]
    expected = {
        "purity": table.max(axis=0).sum() / len(true),
        "matched_accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / len(true),
        "pair_jaccard": pairs[1, 1] / either if either else 1,
        "variation_of_information": 2 * entropy(table.ravel()) - entropy(table.sum(0)) - entropy(table.sum(1)),
    }
    for name, value in expected.items():
        assert INDICES[name].function(backend.array(true), backend.array(pred)) == pytest.approx(value, abs=1e-12), name


def test_matching_is_optimal_on_sparse_tables():
    rng = np.random.default_rng(0)
    for _ in range(100):
        true, pred = rng.integers(rng.integers(1, 15, (2, 1)), size=(2, 25))
        table = sklearn.contingency_matrix(true, pred)
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        assert xclust.matched_accuracy_score(true, pred) == best / 25


def test_singletons_share_nothing_beyond_chance():
    for options in MEANS:
        assert xclust.adjusted_mutual_info_score([0, 0, 1, 1, 2], range(5), **options) == 0


def test_no_rows():
    for name, options in SHARED:
        assert INDICES[name].function([], [], **options) == (name not in ("mutual_info", "fowlkes_mallows"))


def test_contingency_matrix_options():
    true, pred = ["b", "b", "a", "c"], [2.0, 1.0, 1.0, 1.0]
    dense = np.array([[1, 0], [1, 1], [1, 0]])
    np.testing.assert_array_equal(xclust.contingency_matrix(true, pred, sparse=True).toarray(), dense)
    np.testing.assert_array_equal(xclust.contingency_matrix(true, pred, eps=0.5), dense + 0.5)
    assert xclust.contingency_matrix(true, pred, dtype=np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="eps"):
        xclust.contingency_matrix(true, pred, eps=0.5, sparse=True)


def test_products_of_pair_counts_past_int64(backend):
    true, pred = related(200_000, 2, 3)
    found = xclust.adjusted_rand_score(backend.array(true, "int32"), backend.array(pred, "int8"))
    assert found == pytest.approx(sklearn.adjusted_rand_score(true, pred), rel=1e-12)


@pytest.mark.parametrize("n", [10**9, 10**10])
def test_billions_of_rows(n):
    dense = np.array([[3, 1], [1, 3]]) * (n // 8)
    table = Contingency.of([0, 0, 1, 1], [0, 1, 0, 1], dense.ravel())
    both, each = sum(math.comb(int(count), 2) for count in dense.flat), 2 * math.comb(n // 2, 2)
    chance, shared = Fraction(each**2, math.comb(n, 2)), math.log(2) - entropy([3, 1])
    expected = {
        "adjusted_rand": float((both - chance) / (each - chance)),
        "rand": 1 - 2 * (each - both) / math.comb(n, 2),
        "fowlkes_mallows": both / each,
        "pair_jaccard": both / (2 * each - both),
        "mutual_info": shared,
        "adjusted_mutual_info": (shared - 0.5 / n) / (math.log(2) - 0.5 / n),  # 2n MI tends to chi-squared
        "purity": 0.75,
        "matched_accuracy": 0.75,
    }
    assert {name: INDICES[name].compute(table) for name in expected} == pytest.approx(expected, rel=1e-11)


def test_many_labels_need_no_dense_table():
    numbers = np.arange(40_000)
    true, pred = numbers // 2, (numbers + 1) % 40_000 // 2  # a ring of overlapping pairs
    xclust.matched_accuracy_score([0, 0], [0, 1])  # imports SciPy
    tracemalloc.start()
    values = {name: index.function(true, pred) for name, index in EXTERNAL.items()}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
    assert (values["matched_accuracy"], values["purity"], values["pair_jaccard"]) == (0.5, 0.5, 0)
    assert values["variation_of_information"] == pytest.approx(2 * math.log(2))


def test_labels_from_different_libraries(backend):
    assert xclust.adjusted_rand_score(["a", "a", "b", "b"], backend.array([True, True, False, False])) == 1


def test_lengths_must_match():
    with pytest.raises(ValueError, match="labels_true has 2 values but labels_pred has 3"):
        xclust.rand_score([0, 1], [0, 1, 2])


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).random(3000)])
def test_matching_is_optimal_on_a_large_sparse_component_beside_a_dense_one(weights):
    rng = np.random.default_rng(1)
    true, pred = np.c_[rng.integers(400, size=(2, 1500)), 400 + rng.integers(30, size=(2, 1500))]
    table = xclust.contingency_matrix(true, pred, sample_weight=weights)
    best = table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()
    assert xclust.matched_accuracy_score(true, pred, sample_weight=weights) == pytest.approx(best, rel=1e-12)


def test_adjusted_mutual_info_keeps_to_the_memory_budget():
    labels = np.repeat(np.arange(300), np.arange(1, 301))
    with xclust.config_context(working_memory=1):
        tracemalloc.start()
        value = xclust.adjusted_mutual_info_score(labels, np.random.default_rng(0).permutation(labels))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**20 + 80 * len(labels)
    assert value == pytest.approx(0, abs=2e-3)


def test_matching_two_shifted_grids_with_shuffled_names():
    (y, x), names = np.divmod(np.arange(450**2), 450), np.random.default_rng(0).permutation(450 * 451)
    true, pred = names[y // 2 * 450 + x // 2], names[::-1][(y + 1) // 2 * 450 + (x + 1) // 2]
    assert xclust.matched_accuracy_score(true, pred) == 0.25  # one row of every class's four


@pytest.mark.parametrize("noise", [-1, np.nan])
def test_noise_is_an_unknown_class_and_one_more_cluster(backend, noise):
    true, pred = related(300, 4, 5)
    known = true > 0
    given = [backend.array(np.where(labels == 0, noise, labels)) for labels in (true, pred)]
    report = xclust.evaluate(true[:, None], given[1], labels_true=given[0], indices=list(EXTERNAL), noise_label=noise)
    for name, index in EXTERNAL.items():
        expected = pytest.approx(index.function(true[known], pred[known]))
        assert index.function(*given, noise_label=noise) == expected
        assert report[name] == expected
    pairs = backend.host(xclust.pair_confusion_matrix(*given, noise_label=noise))
    np.testing.assert_array_equal(pairs, sklearn.pair_confusion_matrix(true[known], pred[known]))
    assert backend.host(xclust.contingency_matrix(*given, noise_label=noise)).sum() == known.sum()
    assert sorted(xclust.match_labels(*given, noise_label=noise).values()) == [1, 2, 3]


@pytest.mark.parametrize("labels", [*CASES.values(), related(900, 300, 200), ([0, 0, 0, 1, 0], [0, 0, 0, 0, 1])])
def test_matched_labels_give_the_best_accuracy(backend, labels):
    true, pred = map(np.asarray, labels)
    table = sklearn.contingency_matrix(true, pred)
    matches = xclust.match_labels(backend.array(true), backend.array(pred))
    assert len(set(matches.values())) == len(matches) == min(table.shape)
    n_right = sum(matches.get(cluster) == label for label, cluster in zip(true.tolist(), pred.tolist(), strict=True))
    assert n_right == table[linear_sum_assignment(table, maximize=True)].sum()


def test_weights_decide_a_match():
    assert xclust.match_labels(list("aab"), list("xyy"), sample_weight=[1, 3, 1]) == {"x": "b", "y": "a"}
    assert xclust.match_labels([], []) == {}


def test_mutual_information_of_a_given_table(backend):
    true, pred = related(300, 3, 5)
    table = np.pad(sklearn.contingency_matrix(true, pred), 1)
    row_by_row = coo_array((np.ones(300), (true, pred)))
    for given in (backend.array(table), table / 300, table.tolist(), csr_matrix(table), row_by_row):
        found = xclust.mutual_info_score(None, None, contingency=given)
        assert found == pytest.approx(sklearn.mutual_info_score(true, pred))
    assert row_by_row.nnz == 300
    assert xclust.mutual_info_score(None, None, contingency=[[0, 0]]) == 0


@pytest.mark.parametrize(
    "options",
    [{"contingency": table} for table in ([[1, -1]], [[1, np.nan]], [1, 2])]
    + [{"contingency": [[1]], "noise_label": 0}],
)
def test_bad_tables(options):
    with pytest.raises(ValueError, match="contingency"):
        xclust.mutual_info_score(None, None, **options)
