"""What the figures hold, against values computed apart from the library."""

import io
import subprocess
import sys

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import xclust
from tests import reference
from tests.datasets import make
from xclust import plot

SOURCES = {
    "stream": lambda X: xclust.stream([X[:7], X[7:50], X[50:]]),
    "dask": lambda X: da.from_array(X, chunks=((7, 43, len(X) - 50), -1)),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def spots(ax, gid):
    [collection] = drawn(ax, gid)
    return np.asarray(collection.get_offsets())


def texts(artists):
    return [artist.get_text() for artist in artists]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=50)


def centroids(X, labels):
    return np.array([X[labels == label].mean(axis=0, dtype=float) for label in np.unique(labels)])


def principal_plane(X):
    """The projection on two components by a full SVD, each with its largest entry positive; their variance shares."""
    mean = X.mean(axis=0, dtype=float)
    _, singular, directions = np.linalg.svd(X - mean, full_matrices=False)
    basis = np.array([row * np.sign(max(row, key=abs)) for row in directions[:2]]).T
    return lambda rows: (rows - mean) @ basis, singular[:2] ** 2 / (singular**2).sum()


def assert_points(ax, expected, labels, atol=1e-9):
    """Every row is drawn once, in the colour of its cluster's centre."""
    [points], [centers] = drawn(ax, "points"), drawn(ax, "centers")
    found, wanted = np.argsort(spots(ax, "points")[:, 0]), np.argsort(expected[:, 0])
    assert_allclose(spots(ax, "points")[found, : expected.shape[1]], expected[wanted], rtol=0, atol=atol)
    assert_array_equal(points.get_facecolors()[found, :3], centers.get_facecolors()[labels[wanted], :3])


def assert_profiles(ax, values, labels):
    for patch, label in zip(drawn(ax, "profile"), np.unique(labels), strict=True):
        steps = patch.get_data().values
        assert (np.diff(steps) <= 0).all()
        assert_allclose(np.unique(steps), np.unique(values[labels == label]), atol=1e-9)
    assert drawn(ax, "mean")[0].get_xdata()[0] == pytest.approx(values.mean())


def assert_history(axes, X, start, project):
    """The panels follow Lloyd's iterations, redone here."""
    path = [start]
    for number, ax in enumerate(axes, 1):
        labels = reference.squares_to(X, path[-1]).argmin(axis=1)
        path.append(centroids(X, labels))
        assert ax.get_title(loc="left") == f"Iteration {number}"
        assert ax.get_title(loc="right") == f"inertia {((X - path[-1][labels]) ** 2).sum():.5g}"
        assert_points(ax, project(X), labels)
        assert_allclose(spots(ax, "centers"), project(path[-1]), atol=1e-9)
        assert_allclose(drawn(ax, "paths")[0].get_segments(), project(np.stack(path, axis=1)), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouette_draws_each_clusters_sorted_values(backend, metric):
    X, labels = make("blobs", 90, 3, 4, "float64")
    ax = plot.silhouette(backend.array(X), backend.array(10 * labels - 1), metric=metric)
    assert_profiles(ax, reference.silhouettes(X, labels, metric), labels)
    assert texts(ax.get_yticklabels()) == ["-1", "9", "19", "29"]
    assert_allclose(ax.get_yticks(), [patch.get_data().edges.mean() for patch in drawn(ax, "profile")])


def test_silhouette_takes_given_values_and_leaves_out_noise(backend):
    X, labels = make("blobs", 90, 3, 4, "float64")
    values, kept = np.where(labels == 1, np.nan, np.linspace(-1, 1, 90)), labels != 1
    ax = plot.silhouette(backend.array(X), labels, values=backend.array(values), noise_label=1)
    assert_profiles(ax, values[kept], labels[kept])
    assert texts(ax.get_yticklabels()) == ["0", "2", "3"]
    assert f"{(~kept).sum()} noise rows" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("values", "message"), [([0, 0, 0], "3 values but X has 4"), ([0, np.nan, 0, 0], "nan"), ([0, 0, 0, 2], "holds 2")]
)
def test_silhouette_refuses_other_values(values, message):
    with pytest.raises(ValueError, match=message):
        plot.silhouette([[0], [1], [5], [6]], [0, 0, 1, 1], values=values)


def test_silhouette_ranks_many_clusters(backend):
    X, labels = make("blobs", 400, 3, 50, "float64")
    groups = pd.Series(reference.silhouettes(X, labels)).groupby(labels)
    table = groups.agg(["mean", "min", "max"]).sort_values("mean", ascending=False, kind="stable")
    ax = plot.silhouette(backend.array(X), labels)
    assert_allclose(drawn(ax, "cluster mean")[0].get_xdata(), table["mean"], atol=1e-9)
    assert_allclose(np.array(drawn(ax, "range")[0].get_segments())[:, :, 0], table[["min", "max"]], atol=1e-9)
    quartiles = [np.sort(group)[[len(group) // 4, 3 * len(group) // 4]] for group in map(groups.get_group, table.index)]
    assert_allclose(np.array(drawn(ax, "middle half")[0].get_segments())[:, :, 0], quartiles, atol=1e-9)
    assert texts(ax.get_yticklabels()) == [str(label) for label in table.index[ax.get_yticks()]]
    assert ax.get_yticks()[[0, -1]].tolist() == [0, 49]


@pytest.mark.parametrize("kind", ["blobs", "offset"])
@pytest.mark.parametrize("d", [1, 2, 6])
def test_clusters_draws_rows_and_centroids(backend, kind, d):
    X, labels = make(kind, 90, d, 4, "float64")
    project, shares = principal_plane(X) if d > 2 else (np.asarray, None)
    ax = plot.clusters(backend.array(X), backend.array(labels))
    assert_points(ax, project(X), labels)
    assert_allclose(spots(ax, "centers")[:, :d], project(centroids(X, labels)), rtol=0, atol=1e-9)
    assert texts(ax.texts) == ["0", "1", "2", "3"]
    assert_array_equal([text.xy for text in ax.texts], spots(ax, "centers"))
    assert ax.get_xlabel() == (f"PC 1 ({shares[0]:.0%} of variance)" if d > 2 else "Column 0")


def test_clusters_of_wide_float32_rows_by_direction(backend):
    X, labels = make("unequal", 90, 200, 4)
    rows = reference.unit_rows(X)
    ax = plot.clusters(backend.array(X), labels, metric="cosine")
    assert_allclose(spots(ax, "centers"), principal_plane(rows)[0](centroids(rows, labels)), atol=1e-5)


def test_clusters_draws_noise_grey_and_lowest():
    ax = plot.clusters([[0, 0], [1, 1], [5, 0], [9, 9], [8, 8]], ["a", "a", "b", "c", "c"], noise_label="b")
    assert spots(ax, "centers").tolist() == [[0.5, 0.5], [8.5, 8.5]]
    assert texts(ax.texts) == ["a", "c"]
    assert spots(ax, "points")[0].tolist() == [5, 0]
    assert np.ptp(drawn(ax, "points")[0].get_facecolors()[0, :3]) == 0


@pytest.mark.parametrize(("n", "noise_label"), [(1, None), (5, None), (5, 0)])
def test_clusters_of_equal_rows(n, noise_label):
    ax = plot.clusters(np.ones((n, 3)), [0] * n, noise_label=noise_label)
    assert_array_equal(spots(ax, "points"), np.zeros((n, 2)))
    render(ax)


def test_a_large_input_draws_little_and_keeps_its_small_clusters():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [150_000, 50_000, 3, 1])
    X = rng.normal(size=(len(labels), 2)) + 100 * labels[:, None]
    points = spots(plot.clusters(X, labels), "points")
    assert_allclose(np.bincount(np.rint(points[:, 0] / 100).astype(int)), [7500, 2500, 3, 1], rtol=0.001)

    values = rng.uniform(-1, 1, len(labels))
    profiles = [patch.get_data() for patch in drawn(plot.silhouette(X, labels, values=values), "profile")]
    assert len(profiles[0].values) < 300
    assert profiles[0].values[[0, -1]].tolist() == [values[labels == 0].max(), values[labels == 0].min()]
    assert min(np.ptp(profile.edges) for profile in profiles) > 0.02 * profiles[-1].edges[-1]


def test_oversampled_clusters_do_not_turn_the_components():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(201), [200_000] + [20] * 200)
    X = rng.normal(size=(len(labels), 3)) * np.where(labels[:, None] == 0, [3, 2, 0.1], [0.1, 0.1, 8])
    ax = plot.clusters(X, labels)
    assert_allclose(spots(ax, "centers"), principal_plane(X)[0](centroids(X, labels)), atol=0.3)
    assert not ax.texts


def test_history_draws_every_iteration(backend):
    X, _ = make("blobs", 60, 3, 3, "float64")
    model = xclust.KMeans(3, init=X[:3], keep_history=True).fit(backend.array(X))
    axes = plot.history(backend.array(X), model)
    assert len(axes) == model.n_iter_ > 2
    assert_history(axes, X, X[:3], principal_plane(X)[0])


def test_a_long_history_is_thinned():
    X = np.linspace(0, 1, 3000)[:, None]
    model = xclust.KMeans(30, init=X[:30], tol=0, keep_history=True).fit(X)
    axes = plot.history(X, model)
    numbers = [int(ax.get_title(loc="left").split()[1]) for ax in axes]
    assert numbers == sorted(set(numbers))
    assert (len(numbers), numbers[0], numbers[-1]) == (9, 1, 300)
    assert_allclose(spots(axes[-1], "centers")[:, :1], model.cluster_centers_)
    assert len({ax.get_xlim() for ax in axes}) == 1
    [last] = plot.history(X, model, ax=[pyplot.figure().add_subplot()])
    assert last.get_title(loc="left") == "Iteration 300"


def test_history_needs_a_history_and_the_fitted_rows():
    X, _ = make("blobs", 60, 3, 3)
    for model in [xclust.KMeans(3, keep_history=True), xclust.KMeans(3, random_state=0).fit(X)]:
        with pytest.raises(ValueError, match="keep_history=True"):
            plot.history(X, model)
    with pytest.raises(ValueError, match="59 rows but the model was fitted to 60"):
        plot.history(X[1:], xclust.KMeans(3, keep_history=True, random_state=0).fit(X))
    assert not pyplot.get_fignums()


def test_selection_draws_each_index_with_its_choice(backend):
    X, _ = make("blobs", 60, 3, 3, "float64")
    indices = {"_$x^$": ("silhouette", {}), "scatter": ("davies_bouldin", {})}
    selection = xclust.select_k(backend.array(X), range(1, 6), indices=indices, random_state=0)
    axes = plot.selection(selection)
    for ax, name, direction, best in zip(axes, indices, ["higher", "lower"], [np.nanargmax, np.nanargmin], strict=True):
        values = [selection.scores[k][name] for k in range(1, 6)]
        assert_array_equal(drawn(ax, "values")[0].get_data(), [range(1, 6), values])
        assert drawn(ax, "choice")[0].get_xydata().tolist() == [[best(values) + 1, values[best(values)]]]
        assert drawn(ax, "best k")[0].get_xdata()[0] == selection.best_k
        assert ax.get_ylabel() == name
        assert ax.get_title(loc="left").startswith(f"{direction} is better")
        assert ax.get_xlim()[0] < 1
    render(axes[0])


def test_selection_shows_infinite_and_undefined_values():
    X = np.repeat([[0], [4], [9]], 3, axis=0)
    [ax] = plot.selection(xclust.select_k(X, [2, 3], indices=["calinski_harabasz"], random_state=0))
    assert drawn(ax, "infinite")[0].get_xdata().tolist() == drawn(ax, "choice")[0].get_xdata().tolist() == [3]
    for ax in plot.selection(xclust.select_k(X, [1], random_state=0)):
        assert ax.get_title(loc="left").endswith("undefined")


@pytest.mark.parametrize(("ks", "scale"), [([2, 4, 8, 16, 32], "linear"), ([2, 4, 8, 16, 32, 64], "log")])
def test_selection_over_a_wide_range(ks, scale):
    selection = xclust.select_k(make("uniform", 100, 2, 2)[0], ks, random_state=0)
    _, axes = pyplot.subplots(1, 3)
    assert list(plot.selection(selection, ax=axes)) == list(axes)
    assert axes[0].get_xscale() == scale
    with pytest.raises(ValueError, match="2 axes but the plot has 3"):
        plot.selection(selection, ax=axes[:2])


@pytest.mark.parametrize("source", SOURCES)
def test_rows_in_blocks(source):
    X, labels = make("blobs", 60, 3, 3, "float64")
    rows, project = SOURCES[source](X), principal_plane(X)[0]
    values = xclust.silhouette_samples(rows, labels)
    for given in [None, values]:
        assert_profiles(plot.silhouette(rows, labels, values=given), reference.silhouettes(X, labels), labels)
    assert_points(plot.clusters(rows, labels), project(X), labels)
    model = xclust.KMeans(3, init=X[:3], max_iter=2, keep_history=True).fit(rows)
    assert_history(plot.history(rows, model), X, X[:3], project)


def test_names_are_literal():
    labels, columns = ["$5 to $\\bad{", "_hidden"], ["$x^$", "_y"]
    X = pd.DataFrame([[0, 0], [1, 0], [8, 5], [9, 5]], columns=columns)
    profiles, points = (draw(X, np.repeat(labels, 2)) for draw in (plot.silhouette, plot.clusters))
    render(profiles)
    render(points)
    assert texts(profiles.get_yticklabels()) == texts(points.texts) == labels
    assert [points.get_xlabel(), points.get_ylabel()] == columns


def test_given_axes_are_used_and_global_state_is_left_alone():
    X, labels = make("blobs", 60, 3, 3)
    model = xclust.KMeans(3, init=X[:3], max_iter=2, keep_history=True).fit(X)
    figure, axes = pyplot.subplots(2, 3)
    settings = dict(matplotlib.rcParams)
    assert plot.silhouette(X, labels, ax=axes[0, 0]) is axes[0, 0]
    assert plot.clusters(X, labels, ax=axes[0, 1]) is axes[0, 1]
    assert list(plot.history(X, model, ax=axes[1])) == list(axes[1, :2])
    assert not axes[1, 2].axison
    slot = axes[0, 2].get_position()
    assert all(
        slot.contains(*ax.get_position().get_points().mean(axis=0)) for ax in plot.history(X, model, ax=axes[0, 2])
    )
    assert pyplot.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) == settings
    with pytest.raises(TypeError, match="must be matplotlib axes"):
        plot.clusters(X, labels, ax=figure)


def test_without_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; import xclust; xclust.plot.clusters([[0]], [0])"
    assert (
        "pip install matplotlib" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
