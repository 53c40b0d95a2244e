"""What the figures hold, against values computed apart from the library."""

import io
import itertools
import pickle
import subprocess
import sys

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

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


def agreement(points, labels):
    """The share of points that are nearest their own cluster's mean."""
    return (cdist(points, centroids(points, labels)).argmin(axis=1) == labels).mean()


def drawn_agreement(ax):
    """The same for a figure, in which a point's colour and shape tell its cluster."""
    [points] = drawn(ax, "points")
    styles = np.column_stack(
        [points.get_facecolors(), [len(path.vertices) + path.vertices[0, 0] for path in points.get_paths()]]
    )
    return agreement(spots(ax, "points"), np.unique(styles, axis=0, return_inverse=True)[1])


def topics(n, d, k):
    """Centres about equally far from each other, as those of text embeddings are, so that no plane holds much."""
    rng = np.random.default_rng(0)
    labels = np.arange(n) % k
    return rng.normal(size=(n, d)) + 6 * np.linalg.qr(rng.normal(size=(d, k))).Q.T[labels], labels


def assert_legible(ax, names):
    """As the renderer draws them, all names are there, inside the figure, and clear of each other and of the axes."""
    ax.figure.canvas.draw()
    frame, legend = ax.get_window_extent(), ax.get_legend()
    if drawn(ax, "mean"):
        labels, inside = ax.get_yticklabels(), False
    else:
        labels, inside = (ax.texts, True) if ax.texts else (legend.get_texts()[: len(names)], False)
    assert ["".join(text.split()) for text in texts(labels)] == ["".join(name.split()) for name in names]
    boxes = [label.get_window_extent() for label in labels]
    assert not any(first.fully_overlaps(second) for first, second in itertools.combinations(boxes, 2))
    for box in boxes:
        assert all((frame if inside else ax.figure.bbox.padded(0.01)).contains(*corner) for corner in box.corners())
        assert inside or not box.fully_overlaps(frame)
        assert not any(box.fully_overlaps(other.bbox) for other in ax.figure.axes if other is not ax and other.axison)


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
    X, labels = make(kind, 56, d, 4, "float64")  # too few rows for discriminants
    project, shares = principal_plane(X) if d > 2 else (np.asarray, None)
    ax = plot.clusters(backend.array(X), backend.array(labels))
    assert_points(ax, project(X), labels)
    assert_allclose(spots(ax, "centers")[:, :d], project(centroids(X, labels)), rtol=0, atol=1e-9)
    assert texts(ax.texts) == ["0", "1", "2", "3"]
    assert_array_equal([text.xy for text in ax.texts], spots(ax, "centers"))
    assert ax.get_xlabel() == (f"PC 1 ({shares[0]:.0%} of variance)" if d > 2 else "Column 0")


def test_clusters_of_wide_float32_rows_by_direction(backend):
    X, labels = make("unequal", 56, 200, 4)  # too few rows for discriminants
    rows = reference.unit_rows(X)
    ax = plot.clusters(backend.array(X), labels, metric="cosine")
    expected = principal_plane(rows)[0](centroids(rows, labels))
    assert_allclose(spots(ax, "centers"), expected, atol=1e-3)  # the second axis is iterated, and close to the third


def test_clusters_draws_noise_grey_and_lowest():
    ax = plot.clusters([[0, 0], [1, 1], [5, 0], [9, 9], [8, 8]], ["a", "a", "b", "c", "c"], noise_label="b")
    assert spots(ax, "centers").tolist() == [[0.5, 0.5], [8.5, 8.5]]
    assert texts(ax.texts) == ["a", "c"]
    assert spots(ax, "points")[0].tolist() == [5, 0]
    assert np.ptp(drawn(ax, "points")[0].get_facecolors()[0, :3]) == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_noise_may_hold_anything(backend, metric):
    X, labels = make("offset", 40, 4, 3, "float64")
    noise = [X[0], [np.nan, 1, 2, 3], [np.inf, 0, 0, 0], [1e300, 0, 0, 0], [0, 0, 0, 0], [2, 2, 2, 2]]
    ax = plot.clusters(backend.array(np.vstack([noise, X])), np.r_[[-1] * 6, labels], metric=metric, noise_label=-1)
    centered = X - X.mean(axis=1, keepdims=True)
    rows = {"euclidean": X, "cosine": reference.unit_rows(X), "correlation": reference.unit_rows(centered)}[metric]
    project, n_drawn = principal_plane(rows)[0], {"euclidean": 3, "cosine": 2, "correlation": 1}[metric]
    assert_allclose(spots(ax, "centers"), project(centroids(rows, labels)), atol=1e-8)
    assert len(spots(ax, "points")) == 40 + n_drawn
    assert cdist(spots(ax, "points")[:n_drawn], project(rows[:1])).min() < 1e-8
    assert texts(ax.get_legend().get_texts())[-1] == "noise (6 rows)"


@pytest.mark.parametrize("noise", [-1, np.nan])
def test_noise_needs_no_coordinates(noise):
    coordinates = [[0, 0], [5, 5], [np.nan, np.nan], [2, 3]]
    ax = plot.clusters(np.eye(4), [0, 1, noise, noise], noise_label=noise, coordinates=coordinates, names={1: "one"})
    assert texts(ax.texts)[1] == "one"
    assert sorted(spots(ax, "points").tolist()) == [[0, 0], [2, 3], [5, 5]]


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


def test_the_plane_separates_clusters_that_the_components_miss(backend):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    X = rng.normal(size=(300, 6)) * [1000, 100, 1, 1, 0, 0] + 5
    X[:, 2:4] += np.array([[0, 0], [12, 0], [0, 12]])[labels]
    ax = plot.clusters(backend.array(X), labels)
    assert agreement(principal_plane(X)[0](X), labels) < 0.5
    assert drawn_agreement(ax) > 0.95
    assert ax.get_xlabel().startswith("Discriminant")
    assert ax.get_xlabel().endswith("(0% of variance)")


@pytest.mark.parametrize("data", [lambda: topics(1500, 60, 20), lambda: load_digits(return_X_y=True)])
def test_the_plane_beats_the_components_on_many_clusters(data):
    X, labels = data()
    assert drawn_agreement(plot.clusters(X, labels)) > agreement(principal_plane(X)[0](X), labels) + 0.1


def test_two_clusters_get_one_discriminant_and_the_widest_axis_left():
    labels = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 4)) * [30, 20, 10, 1] + np.outer(labels, [0, 0, 0, 10])
    ax = plot.clusters(X, labels)
    assert drawn_agreement(ax) > 0.95
    assert ax.get_xlabel().startswith("Discriminant (")
    assert ax.get_ylabel() == f"PC 1 of the rest ({principal_plane(X)[1][0]:.0%} of variance)"


@pytest.mark.parametrize(("n", "d", "k"), [(40, 300, 2), (200, 300, 1), (200, 300, 2), (200, 300, 5), (1000, 60, 20)])
def test_the_plane_invents_no_separation(n, d, k):
    rng = np.random.default_rng(0)
    ax = plot.clusters(rng.normal(size=(n, d)), rng.integers(k, size=n))
    assert (ax.get_xlabel()[:4], ax.get_ylabel()[:4]) == ("PC 1", "PC 2")


def test_a_cluster_that_is_split_at_random_stays_whole():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1000)
    X = rng.normal(size=(1000, 40)) * np.r_[1, 20, 20, np.ones(37)] + 10 * np.outer(labels == 0, np.eye(40)[0])
    ax = plot.clusters(X, labels)
    assert ax.get_ylabel().startswith("PC 1 of the rest")
    assert 0.6 < drawn_agreement(ax) < 0.75  # 2 / 3 if the halves coincide, and 1 if they are apart


def test_coordinates_are_drawn_and_names_stand_on_islands(backend):
    rng = np.random.default_rng(0)
    islands = np.repeat([[-10, 0], [10, 0], [0, 0], [0, 10]], [70, 30, 1, 50], axis=0)
    coordinates, labels = islands + 0.3 * rng.normal(size=(151, 2)), np.repeat([0, 1], [101, 50])
    ax = plot.clusters(rng.normal(size=(151, 5)), labels, coordinates=backend.array(coordinates))
    assert_points(ax, coordinates, labels)
    assert_allclose([text.xy for text in ax.texts], [[-10, 0], [0, 10]], atol=0.3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Coordinate 1", "Coordinate 2")


def test_frames_with_default_columns_and_nulls_in_the_noise():
    frame, labels = pd.DataFrame([[0, 0], [1, 1], [None, 2], [5, 5]], dtype="Float64"), [0, 0, -1, 1]
    for coordinates, title in [(None, "Column 0"), (frame, "Coordinate 1")]:
        ax = plot.clusters(frame, labels, noise_label=-1, coordinates=coordinates)
        assert (ax.get_xlabel(), len(spots(ax, "points"))) == (title, 3)


def test_coordinates_lend_their_column_names():
    ax = plot.clusters(np.eye(3), [0, 0, 1], coordinates=pd.DataFrame({"UMAP 1": [0, 1, 2], "UMAP 2": [0, 0, 0]}))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("UMAP 1", "UMAP 2")


@pytest.mark.parametrize(
    ("coordinates", "message"),
    [
        (np.ones((2, 2)), r"coordinates must have the shape \(3, 2\)"),
        (np.ones((3, 3)), r"coordinates must have the shape \(3, 2\)"),
        (np.ones(3), "coordinates must have the shape"),
        ([[0, 0], [1, np.nan], [2, 2]], "coordinates contains NaN in row 1"),
        ([["a", "b"]] * 3, "coordinates holds values of type"),
    ],
)
def test_bad_coordinates(coordinates, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(np.eye(3), [0, 0, 1], coordinates=coordinates)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    "names",
    [
        {7: "a", 3: "z", -1: "junk", 99: "absent"},
        pd.Series({7: "a", 3: "z"}),
        ["z", "a"],
        np.array(["z", "a"]),
        lambda label: "z" if label == 3 else "a",
    ],
)
def test_names_change_only_the_text(names):
    X, labels = [[0, 0], [1, 0], [8, 5], [9, 5], [4, 4]], [7, 7, 3, 3, -1]
    plain, named = (plot.clusters(X, labels, noise_label=-1, names=given) for given in (None, names))
    assert texts(named.texts) == ["z", "a"]
    assert_array_equal(spots(named, "centers"), [[8.5, 5], [0.5, 0]])
    assert_array_equal(drawn(named, "points")[0].get_facecolors(), drawn(plain, "points")[0].get_facecolors())
    assert texts(plot.silhouette(X, labels, noise_label=-1, names=names).get_yticklabels()) == ["z", "a"]


@pytest.mark.parametrize("draw", [plot.clusters, plot.silhouette])
@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ({"0": "a", "1": "b"}, ValueError, "No key of names is a label"),
        (["a", "b", "c"], ValueError, "3 entries but there are 2 clusters"),
        ("ab", TypeError, "must be a dict"),
        ({"a", "b"}, TypeError, "must be a dict"),
    ],
)
def test_bad_names(draw, names, error, message):
    with pytest.raises(error, match=message):
        draw([[0], [1], [5], [6]], [0, 0, 1, 1], names=names)


NAMES = {
    "short": "{}",
    "long": "_{} costs $5 or $\\bad{{ and WIDER",
    "very long": "{} " + "many words " * 12,
    "lines": "{}\nsecond line\nthird",
    "CJK": "{} 機械学習と自然言語処理の話題",
}


@pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
@pytest.mark.parametrize("draw", [plot.clusters, plot.silhouette])
@pytest.mark.parametrize(
    ("kind", "k", "layout"),
    [("short", 12, None), ("long", 20, "constrained"), ("very long", 3, "tight"), ("lines", 8, None), ("CJK", 6, None)],
)
def test_names_stay_legible_as_the_figure_shrinks(draw, kind, k, layout):
    X, labels = make("blobs", 200, 2, k)
    names = [NAMES[kind].format(label) for label in range(k)]
    figure, axes = pyplot.subplots(1, 2, figsize=(14, 7), layout=layout)
    ax = draw(X, labels, names=names, ax=axes[1])
    assert_legible(ax, names)
    figure.set(size_inches=(5, 2.5), dpi=130)
    assert_legible(ax, names)


def inset():
    _, outer = pyplot.subplots()
    outer.set_axis_off()
    return outer.inset_axes([0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize(
    "make_axes",
    [
        inset,
        lambda: pyplot.subplots(2, 2, sharex=True, sharey=True)[1][0, 0],
        lambda: pyplot.figure(layout="constrained").subfigures(2, 2)[1, 1].add_subplot(),
    ],
)
def test_names_in_unusual_axes(make_axes):
    names = [NAMES["long"].format(label) for label in range(6)]
    assert_legible(plot.clusters(*make("blobs", 50, 3, 6), names=names, ax=make_axes()), names)


def test_a_legend_tells_forty_clusters_apart():
    X, labels = make("blobs", 400, 2, 41)
    names = [NAMES["long"].format(label) for label in range(40)]
    ax = plot.clusters(X, labels, names=names, noise_label=40)
    assert_legible(ax, names)
    legend, [centers] = ax.get_legend(), drawn(ax, "centers")
    assert texts(legend.get_texts()) == [*names, f"noise ({(labels == 40).sum()} rows)"]
    assert legend.get_texts()[0].get_fontsize() >= 6.5
    assert len({(key.get_marker(), tuple(key.get_color())) for key in legend.legend_handles}) == 41
    for key, color, path in zip(legend.legend_handles, centers.get_facecolors(), centers.get_paths(), strict=False):
        style = matplotlib.markers.MarkerStyle(key.get_marker())
        assert_array_equal(style.get_transform().transform(style.get_path().vertices), path.vertices)
        assert_array_equal(key.get_color(), color[:3])


def test_names_move_to_the_legend_and_back():
    names = ["the first of two long names", "the second of two long names"]
    ax = plot.clusters([[0, 0], [1, 0], [8, 5], [9, 5]], [0, 0, 1, 1], names=names)
    ax.figure.set_size_inches(2, 2)
    assert_legible(ax, names)
    assert not ax.texts
    ax.get_legend().set_title("Topics")
    for options in [{"format": "pdf"}, {"format": "svg", "bbox_inches": "tight"}]:
        ax.figure.savefig(io.BytesIO(), **options)
    assert ax.get_legend().get_title().get_text() == "Topics"
    ax = pickle.loads(pickle.dumps(ax))
    ax.figure.set_size_inches(6, 5)
    assert_legible(ax, names)
    assert ax.get_legend() is None
    ax.clear()
    ax.figure.set_size_inches(2, 2)
    render(ax)
    assert not ax.texts
    assert ax.get_legend() is None


def test_of_many_clusters_those_with_a_given_name_are_named():
    X, labels = make("blobs", 400, 2, 100)
    assert texts(plot.clusters(X, labels, names={5: "five"}).texts) == ["five"]


def test_the_users_own_legend_and_tick_labels_stay():
    X, labels = make("blobs", 60, 2, 3)
    figure, (left, right) = pyplot.subplots(1, 2)
    legend = plot.clusters(X, labels, names=["long name " * 9] * 3, ax=left).legend(left.plot([], []), ["mine"])
    plot.silhouette(X, labels, ax=right).set_yticklabels(["a", "b", "c"])
    figure.set_size_inches(4, 3)
    render(left)
    assert left.get_legend() is legend
    assert texts(right.get_yticklabels()) == ["a", "b", "c"]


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
    few = slice(56)  # too few rows for discriminants
    centers = spots(plot.clusters(SOURCES[source](X[few]), labels[few]), "centers")
    assert_allclose(centers, principal_plane(X[few])[0](centroids(X[few], labels[few])), atol=1e-6)
    assert_points(plot.clusters(rows, labels, coordinates=SOURCES[source](X[:, 1:])), X[:, 1:], labels)
    assert_points(plot.clusters(SOURCES[source](X[:, 1:]), labels), X[:, 1:], labels)
    noisy = plot.clusters(SOURCES[source](X[:, 1:]), labels, noise_label=1)
    assert_allclose(np.sort(spots(noisy, "points")[: (labels == 1).sum(), 0]), np.sort(X[labels == 1, 1]))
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


def test_twenty_clusters_have_colours_that_can_be_told_apart():
    ax = plot.clusters(np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 20)
    rgb = drawn(ax, "centers")[0].get_facecolors()[:, :3]
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    x, y, z = np.cbrt(linear @ to_xyz.T / to_xyz.sum(axis=1)).T
    cielab = np.c_[116 * y, 500 * (x - y), 200 * (y - z)]
    assert cdist(cielab, cielab)[np.triu_indices(20, 1)].min() > 20  # about 2 is just noticeable
