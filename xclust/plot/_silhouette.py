"""The silhouette plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xclust._arrays.libraries import Array, from_host, namespace, to_host
from xclust._arrays.ops import as_float64, nonzero, sort_labels, take
from xclust._arrays.tiles import join
from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust._data.shards import Shards
from xclust._data.validation import as_numbers, as_vector
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices.silhouette.formula import silhouettes
from xclust.plot._axes import one_panel, require_matplotlib
from xclust.plot._style import INK, PALETTE, colors
from xclust.plot._text.names import cluster_names
from xclust.plot._text.ticks import TickNames

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PROFILES = 40
_N_QUANTILES = 200  # in a profile
_N_NAMES = 15  # along a ranking


def silhouette(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    values: Any = None,
    names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the sorted silhouettes of each cluster, and the mean over all rows.

    A cluster's band is as thick as its share of the rows, but never too thin to be seen and named. More than 40
    clusters are ranked by their means instead, each with its range and its middle half.

    Parameters
    ----------
    X, labels, metric, noise_label
        As in `xclust.silhouette_samples`.
    values : array of shape (n_samples,), optional
        The result of `xclust.silhouette_samples`, if it is at hand.
    names : mapping, sequence or callable, optional
        The text to show for each label, as in `clusters`.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import xclust
    >>> ax = xclust.plot.silhouette([[0], [2], [10], [12]], ["low", "low", "high", "high"])
    >>> [text.get_text() for text in ax.get_yticklabels() + ax.get_legend().get_texts()]
    ['high', 'low', 'mean 0.798']
    """
    refuse_sharded("plot.silhouette", X)
    require_matplotlib()
    metric = check_metric(metric)
    with open_clustering(X, labels, metric, noise_label) as clustering:
        clustering.check_defined("The silhouette")
        sizes = clustering.labels.sizes
        texts = cluster_names(clustering.labels, names)
        scores = silhouettes(clustering, metric) if values is None else _import_values(clustering, values)
        means = to_host(clustering.by_cluster(scores)) / sizes
        has_profiles = clustering.k <= _MOST_PROFILES
        levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES if has_profiles else np.array([0.25, 0.75])
        quantiles = _quantiles(clustering, scores, np.r_[0, levels, 1])

    ax = one_panel(ax, _figure_size(texts, clustering.k if has_profiles else _N_NAMES))
    heights, named = _draw_profiles(ax, quantiles, sizes) if has_profiles else _draw_ranking(ax, quantiles, means)
    mean = means @ sizes / clustering.n
    ax.axvline(0, color=INK, linewidth=0.6)
    line = ax.axvline(mean, color=INK, linewidth=1.2, linestyle="--", label=f"mean {mean:.3f}", gid="mean")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0, frameon=False, fontsize="small")
    n_noise = clustering.whole.n_rows - clustering.n
    ax.set_xlabel(f"Silhouette ({n_noise:,} noise rows left out)" if n_noise else "Silhouette")
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    TickNames(ax, line, heights, [texts[code] for code in named]).install()
    return ax


def _figure_size(texts: list[str], n_named: int) -> tuple[float, float]:
    """In inches, with room for `n_named` names of up to three lines of 60 characters."""
    n_lines = min(3, 1 + max(text.count("\n") for text in texts))
    length = min(60, max(len(line) for text in texts for line in text.split("\n")))
    return 5.6 + 0.07 * max(0, length - 10), max(4.4, 0.22 * n_named * n_lines)


def _import_values(clustering: Clustering, values: Any) -> Shards:
    """The user's silhouettes, beside the rows that are not noise."""
    parts = clustering.whole.split(as_vector(as_numbers(values, "values", ndim=1), "values"), "values").map(as_float64)
    parts = parts if clustering.kept is None else parts.map(take, clustering.kept)
    if bad := parts.reduce(_out_of_range):
        raise ValueError(
            f"values holds {bad[0]:g}, but silhouettes lie from -1 to 1. "
            "Pass the result of silhouette_samples, with the same noise_label."
        )
    return parts


def _out_of_range(values: Array) -> list[float]:
    """The first value that cannot be a silhouette, if any."""
    rows = nonzero(~(namespace(values).abs(values) <= 1))
    return [float(values[int(rows[0])])] if rows.shape[0] else []


def _quantiles(clustering: Clustering, scores: Shards, levels: np.ndarray) -> np.ndarray:
    """For each cluster, the scores found at the given fractions of its sorted rows."""
    k = clustering.k
    sizes = clustering.labels.sizes[:, None]
    ranks = np.cumsum(sizes, axis=0) - sizes + np.minimum(levels * sizes, sizes - 1).astype(np.int64)

    def at_ranks(values: Array, codes: Array) -> np.ndarray:
        order = namespace(values).argsort(values, stable=False)
        order = take(order, sort_labels(take(codes, order), k))
        return to_host(take(values, take(order, from_host(ranks, order))))

    [quantiles] = scores.pool(join).collect(at_ranks, clustering.labels.codes.pool(join))
    return quantiles


def _draw_profiles(ax: Axes, quantiles: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the heights at which to write names, and the clusters to name there."""
    k = len(sizes)
    heights = np.maximum(sizes / sizes.sum(), min(0.025, 1 / k))
    gap = min(0.025, 0.5 / k)
    tops = np.cumsum(heights + gap) - heights
    for profile, top, height, color in zip(quantiles, tops, heights, colors(np.arange(k)), strict=True):
        edges = np.linspace(top, top + height, len(profile) + 1)
        # The outline keeps a thin tail of badly placed rows in sight.
        style = {"facecolor": color, "edgecolor": color, "linewidth": 0.5}
        ax.stairs(profile[::-1], edges, orientation="horizontal", fill=True, gid="profile", **style)
    ax.set(ylabel="Cluster", ylim=(tops[-1] + heights[-1] + gap, 0))
    return tops + heights / 2, np.arange(k)


def _draw_ranking(ax: Axes, quantiles: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the same as `_draw_profiles`."""
    k = len(means)
    order = np.argsort(-means, kind="stable")
    least, lower, upper, greatest = quantiles[order].T
    ranks = np.arange(k)
    # Lines, which a renderer never thins to nothing as it would a filled band of less than a pixel.
    width = max(0.5, 0.7 * ax.bbox.height * 72 / ax.figure.dpi / k)
    for left, right, color, label in [(least, greatest, "#C4E5F6", "range"), (lower, upper, "#5FA8D3", "middle half")]:
        ax.hlines(ranks, left, right, color=color, linewidth=width, rasterized=k > 2000, gid=label)
        ax.plot([], [], color=color, linewidth=5, label=label)
    ax.plot(means[order], ranks, color=PALETTE[0], label="cluster mean", gid="cluster mean")
    named = np.linspace(0, k - 1, _N_NAMES).round().astype(int)
    ax.set(ylabel=f"{k:,} clusters, best first", ylim=(1.02 * k - 1, -0.02 * k))
    return named, order[named]
