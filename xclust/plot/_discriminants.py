"""Linear axes along which clusters lie apart, used only as far as held-out rows confirm that they do.

Everything here works on the host, on the sampled rows' scores on the leading principal components. The scores are
standardised, so the components are uncorrelated columns of variance 1, and an axis is a column of weights on them.
The *agreement* of some points is the share of them that lie nearest their own cluster's centroid.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

_LOST = 0.15  # added to a row's probability, so that rows which no plane can place do not outweigh the others
_CENTROID_WEIGHT = 0.3  # of all centroids together as extra rows, against the real ones; it keeps the markers apart
_RIDGE = 4.0  # on the squared weights, against the sum over rows; it curbs overfitting, most where rows are few
_ITERATIONS = 60
_LEAST_GAIN = 0.02  # in agreement; less is not worth giving up a principal component
_FOLDS = 4
_ABOVE_CHANCE = 4  # standard errors by which held-out rows must beat guessing; random labels should never pass
_LEAST_VARIANCE = 1e-4  # within clusters, added in every direction since some may have none


def discriminant_axes(scores: np.ndarray, shares: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, int]:
    """Two uncorrelated axes, and how many of them are discriminants. `shares` are the components' of the variance.

    Each discriminant must clearly raise the agreement. Axes that are fitted to labels flatter them, so a plane gets no
    credit for agreement beyond what held-out rows reach in all the components together.
    """
    best = np.eye(len(shares), 2) * np.sqrt(shares[:2])
    n_discriminants = 0
    credit = _agreement(scores @ best, codes)
    confirmed = _held_out_agreement(scores, codes)
    least_gain = max(_LEAST_GAIN, len(codes) ** -0.5)  # two standard errors of a share, or more
    for count in range(1, min(2, codes.max()) + 1):  # k centroids span k - 1 dimensions
        if confirmed <= credit + least_gain:
            break
        axes = _complete(_separate(scores, codes, count), shares)
        if (found := min(_agreement(scores @ axes, codes), confirmed)) > credit + least_gain:
            best = axes
            n_discriminants = count
            credit = found
    return best, n_discriminants


def _separate(scores: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """The axes W that maximise the sum of log(p + _LOST) over the rows x, from Fisher's discriminants as a start.

    p is the softmax of -|xW - cW|^2 / 2 over the centroids c, taken at the row's own. Fisher's axes themselves go to
    the two or three remotest clusters, and leave the rest in a heap.
    """
    centroids = _centroids(scores, codes)
    sizes = np.bincount(codes)
    n = len(codes)
    k = len(sizes)
    scores = np.vstack([scores, centroids])
    codes = np.r_[codes, np.arange(k)]
    rows = np.arange(n + k)
    counts = np.r_[np.ones(n), np.full(k, _CENTROID_WEIGHT * n / k)]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        axes = weights.reshape(-1, count)
        points, centers = scores @ axes, centroids @ axes
        probabilities = softmax(points @ centers.T - (centers**2).sum(axis=1) / 2, axis=1)
        own = probabilities[rows, codes]
        pulls = counts * own / (own + _LOST)
        slopes = probabilities * pulls[:, None]  # of the loss, by each argument of the softmax
        slopes[rows, codes] -= pulls
        by_points = slopes @ centers
        by_centers = slopes.T @ points - slopes.sum(axis=0)[:, None] * centers
        gradient = (scores.T @ by_points + centroids.T @ by_centers).ravel() + 2 * _RIDGE * weights
        loss = _RIDGE * weights @ weights - counts @ np.log(own + _LOST)
        return loss / n, gradient / n

    between = centroids.T * sizes @ centroids
    fisher = np.linalg.eigh(between).eigenvectors[:, -count:]
    best = minimize(
        loss_and_gradient, 2 * fisher.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}
    )
    return best.x.reshape(-1, count)


def _complete(axes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Two axes turned to be uncorrelated, or a single one joined by the axis of most variance that it leaves."""
    directions, lengths, _ = np.linalg.svd(axes, full_matrices=False)
    if len(lengths) == 1:
        rest = np.eye(len(shares)) - directions @ directions.T
        directions = np.column_stack([directions, np.linalg.eigh(rest * shares @ rest).eigenvectors[:, -1]])
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])  # or they could flip with rounding
    return directions * signs * lengths


def _agreement(points: np.ndarray, codes: np.ndarray) -> float:
    return float(np.mean(cdist(points, _centroids(points, codes)).argmin(axis=1) == codes))


def _held_out_agreement(scores: np.ndarray, codes: np.ndarray) -> float:
    """The cross-validated accuracy of linear discriminant analysis, or 0 if guessing could have reached it."""
    n = len(codes)
    predicted = np.empty_like(codes)
    folds = np.argsort(np.argsort(codes, kind="stable")) % _FOLDS  # each with its share of every cluster
    for fold in range(_FOLDS):
        train = folds != fold
        present, renumbered = np.unique(codes[train], return_inverse=True)
        centroids = _centroids(scores[train], renumbered)
        variances, directions = np.linalg.eigh(np.cov((scores[train] - centroids[renumbered]).T))
        whitening = directions / np.sqrt(variances + _LEAST_VARIANCE)
        predicted[~train] = present[cdist(scores[~train] @ whitening, centroids @ whitening).argmin(axis=1)]
    accuracy = float(np.mean(predicted == codes))
    chance = np.bincount(codes) @ np.bincount(predicted, minlength=codes.max() + 1) / n**2  # as in Cohen's kappa
    return accuracy if accuracy > chance + _ABOVE_CHANCE * (chance * (1 - chance) / n) ** 0.5 else 0


def _centroids(points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, column) for column in points.T]) / np.bincount(codes)[:, None]
