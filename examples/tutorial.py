"""K-Means and its indices on 50 points, few enough to follow by eye. Saves two figures in the working directory."""

import numpy as np

import xclust


def three_groups(*spans):
    """Groups of 20, 15 and 15 points along a noisy line."""
    x = np.concatenate([np.linspace(*span, size) for span, size in zip(spans, [20, 15, 15], strict=True)])
    return np.column_stack([x, 1.5 * x + 2 + np.random.RandomState(100).normal(1, 0.5, 50)])


# Each iteration assigns the points to their nearest centres, then moves the centres. The last only confirms.
X = three_groups((0.3, 0.7), (1.3, 1.8), (2.4, 3.0))
model = xclust.KMeans(3, init=[[2, 4], [1, 5], [2.5, 6]], keep_history=True).fit(X)
print(f"The centres settle after {model.n_iter_ - 1} moves.")
print("Inertia:", " -> ".join(f"{step.inertia:.2f}" for step in model.history_))
xclust.plot.history(X, model)[0].figure.savefig("tutorial_history.png", dpi=150)

# The silhouette compares a point's distance to its own cluster with that to the next.
print(f"\nSilhouette of all points: {xclust.silhouette_score(X, model.labels_):.2f}")
print(f"Silhouette of the best cluster: {xclust.silhouette_score(X, model.labels_, average='best_cluster'):.2f}")
xclust.plot.silhouette(X, model.labels_).figure.savefig("tutorial_silhouette.png", dpi=150)

# K-Means finds a local optimum. With wider groups, two starts end one point apart, and that is enough to change the k
# that Davies-Bouldin prefers. Calinski-Harabasz is not swayed: ask more than one index.
X = three_groups((0.3, 0.8), (1.4, 1.9), (2.5, 3.1))
two = xclust.KMeans(2, random_state=0).fit_predict(X)
for start in [[[0.5, 3.9], [1.7, 5.5], [2.7, 7.0]], [[0.55, 3.823], [1.708, 5.654], [2.815, 7.049]]]:
    three = xclust.KMeans(3, init=start).fit_predict(X)
    scores = xclust.compare(X, {2: two, 3: three}, indices=["calinski_harabasz", "davies_bouldin"])
    print(f"\nFrom {start}:")
    for name, k in scores.choices.items():
        print(f"  {name} prefers k = {k}: {scores[2][name]:.5g} for two clusters, {scores[3][name]:.5g} for three")
