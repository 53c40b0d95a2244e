"""Each error about the input names its cause, and the remedy that it names works."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import xclust

Y = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 4)) + 9 * np.eye(3, 4)[Y]
ONE_HOT = list(np.eye(3, dtype=int)[Y])
RECORDS = unstructured_to_structured(X, names=list("abcd"))
WORDS = np.array([b"a", b"b", b"noise"])[Y]
UNKNOWN = np.where(np.arange(60) == 5, np.nan, Y)
HALF = np.triu(squareform(pdist(X)))
WEIGHTS = 1.0 * (np.arange(60) != 5)


def fit(X, metric="euclidean", **options):
    return xclust.KMeans(3, metric=metric, random_state=0).fit(X, **options)


def with_row(value):
    return np.where(WEIGHTS[:, None] > 0, X, value)


def number_after(words, message):
    return float(re.search(rf"{words} ([\d.e+]*\d)", message)[1])


def advised_weights(message, X):
    return eval(re.search(r"sample_weight=(.*)\.$", message)[1], {"X": X})


def dask():
    return pytest.importorskip("dask.array")


def nested(layout="jagged"):
    torch = pytest.importorskip("torch")
    return torch.nested.nested_tensor([torch.tensor(X[:25]), torch.tensor(X[25:])], layout=getattr(torch, layout))


def disco_within(mebibytes):
    with xclust.config_context(working_memory=mebibytes):
        return xclust.disco_score(xclust.stream(np.split(np.tile(X, 300), 6)), Y)


# Words of the error, the call that gets it, and the calls that follow its advice, which are given the message.
CASES = {
    "NaN": ("drop the row", lambda: fit(with_row(np.nan)), lambda _: fit(X[WEIGHTS > 0])),
    "zero row": (
        "zero length",
        lambda: fit(with_row(0), "cosine"),
        lambda message: fit(with_row(0), "cosine", sample_weight=advised_weights(message, with_row(0))),
    ),
    "constant row": (
        "is constant",
        lambda: fit(with_row(3), "correlation"),
        lambda message: fit(with_row(3), "correlation", sample_weight=advised_weights(message, with_row(3))),
    ),
    "huge": (
        "Rescale",
        lambda: fit(X * 1e120),
        lambda message: fit(np.sign(X) * number_after("below", message)),
    ),
    "vector": (r"reshape\(-1, 1\)", lambda: fit(X[:, 0]), lambda _: fit(X[:, 0].reshape(-1, 1))),
    "stack": ("BatchedKMeans", lambda: fit(X.reshape(2, 30, 4)), lambda _: xclust.BatchedKMeans(3).fit([X, X])),
    "structured": (
        "structured array, with the fields a, b, c, d",
        lambda: fit(RECORDS),
        lambda _: fit(pd.DataFrame(RECORDS)),
        lambda _: fit(structured_to_unstructured(RECORDS)),
    ),
    "jagged": (
        "nested tensor",
        lambda: fit(nested()),
        lambda _: fit(list(nested().unbind())),
        lambda _: xclust.BatchedKMeans(3).fit(
            nested().to_padded_tensor(0.0), sample_weight=np.arange(35) < np.array([[25], [35]])
        ),
    ),
    "strided": ("nested tensor", lambda: fit(nested("strided")), lambda _: fit(list(nested("strided").unbind()))),
    "nested batch": ("nested tensor", lambda: xclust.BatchedKMeans(3).fit(nested())),
    "Dask shards": (
        "dask.array.concatenate",
        lambda: fit([dask().from_array(X)] * 2),
        lambda _: fit(dask().concatenate([dask().from_array(X)] * 2)),
    ),
    "bytes": (
        "hold b'noise'",
        lambda: xclust.wcss_score(X, WORDS, noise_label="noise"),
        lambda _: xclust.wcss_score(X, WORDS, noise_label=b"noise"),
    ),
    "text": (
        "hold 'noise'",
        lambda: xclust.wcss_score(X, WORDS.astype(str), noise_label=b"noise"),
        lambda _: xclust.wcss_score(X, WORDS.astype(str), noise_label="noise"),
    ),
    "one-hot": (
        "one-hot",
        lambda: xclust.wcss_score(X, ONE_HOT),
        lambda _: xclust.wcss_score(X, np.argmax(ONE_HOT, axis=1)),
    ),
    "two of one-hot": (
        "one-hot",
        lambda: xclust.rand_score(ONE_HOT[:2], ONE_HOT[1:3]),
        lambda _: xclust.rand_score(np.concatenate(ONE_HOT[:2]), np.concatenate(ONE_HOT[1:3])),
    ),
    "one of one-hot": ("labels_pred is a list of one-hot", lambda: xclust.rand_score(Y, ONE_HOT)),
    "nested lists": (
        "make each an array",
        lambda: xclust.wcss_score(X, Y.reshape(2, 30).tolist()),
        lambda _: xclust.wcss_score(X, list(Y.reshape(2, 30))),
    ),
    "missing label": (
        "noise_label=np.nan",
        lambda: xclust.wcss_score(X, UNKNOWN),
        lambda _: xclust.wcss_score(X, UNKNOWN, noise_label=np.nan),
    ),
    "missing class": (
        "noise_label=np.nan",
        lambda: xclust.purity_score(UNKNOWN, Y),
        lambda _: xclust.purity_score(UNKNOWN, Y, noise_label=np.nan),
    ),
    "fractions": (
        "Round the weights",
        lambda: xclust.rand_score(Y, Y, sample_weight=WEIGHTS + 0.7),
        lambda _: xclust.rand_score(Y, Y, sample_weight=np.round(WEIGHTS + 0.7)),
    ),
    "half a matrix": (
        r"X \+ X.T",
        lambda: xclust.silhouette_score(HALF, Y, metric="precomputed"),
        lambda _: xclust.silhouette_score(HALF + HALF.T, Y, metric="precomputed"),
    ),
    "graph": (
        "Pass the rows themselves",
        lambda: xclust.silhouette_score(sparse.csr_array(HALF), Y, metric="precomputed"),
        lambda _: xclust.silhouette_score(X, Y),
    ),
    "memory": ("Set that to", lambda: disco_within(0.1), lambda message: disco_within(number_after("to", message))),
    "size_min": (
        "at most",
        lambda: xclust.BalancedKMeans(7, size_min=9).fit(X),
        lambda message: xclust.BalancedKMeans(7, size_min=int(number_after("at most", message))).fit(X),
    ),
    "size_max": (
        "at least",
        lambda: xclust.BalancedKMeans(7, size_max=8).fit(X),
        lambda message: xclust.BalancedKMeans(7, size_max=int(number_after("at least", message))).fit(X),
    ),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("case", CASES)
def test_the_remedy_works(case):
    words, fails, *remedies = CASES[case]
    with pytest.raises((TypeError, ValueError), match=words) as caught:
        fails()
    for remedy in remedies:
        assert remedy(str(caught.value)) is not None


OFFSETS = 100 * (np.arange(1500) % 3) + np.random.default_rng(0).integers(10, size=1500)
TIMES = 1_700_000_000 * 10**9 + OFFSETS[:, None]
CALLS = {
    "wcss": lambda X, y, **options: xclust.wcss_score(X, y, **options),
    "silhouette": lambda X, y, **options: xclust.silhouette_score(X, y, **options),
    "fit": lambda X, _, **options: fit(X, **options).inertia_,
    "batches": lambda X, _, **options: xclust.MiniBatchKMeans(3, random_state=0).fit(X, **options).inertia_,
    "stream": lambda X, y, **options: xclust.wcss_score(xclust.stream(np.array_split(X, 3)), y, **options),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("row", "stray"), [(0, 0), (1, 0), (1, -(2**63)), (0, 1_600_000_000 * 10**9)])
def test_a_stray_among_nanosecond_times(call, row, stray):
    times, labels, weights = TIMES.copy(), np.arange(1500) % 3, np.arange(1500) != row
    times[row] = stray
    with pytest.raises(ValueError, match=r"digits.*Drop any stray rows"):
        CALLS[call](times, labels)
    right = CALLS[call](OFFSETS[weights, None], labels[weights])
    assert CALLS[call](times[weights] - times[weights].min(), labels[weights]) == pytest.approx(right, rel=1e-8)


@pytest.mark.filterwarnings("ignore:Only 2 of the 3")
@pytest.mark.parametrize("call", ["fit", "batches"])
def test_centres_that_float64_would_blur_are_refused(call):
    with pytest.raises(ValueError, match="Subtract a fixed number"):
        CALLS[call](TIMES, None)


def test_a_stray_time_is_refused_on_every_backend(backend):
    with pytest.raises(ValueError, match="digits"):
        fit(backend.array(np.r_[TIMES, [[0]]]))


def test_times_that_float64_resolves_are_taken_beside_a_stray():
    times = np.r_[TIMES[:1] + OFFSETS[:, None] * (10**13 + 1), [[0]]]
    labels = np.r_[np.arange(1500) % 3, 3]
    assert xclust.wcss_score(times, labels) == pytest.approx(xclust.wcss_score(times.astype(float), labels))
