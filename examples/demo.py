"""Cluster and score handwritten digits on the best backend present, choose k, and save demo.png."""

from contextlib import suppress

from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import xclust


def on_best_backend(rows):
    """The rows on a GPU, if PyTorch or CuPy has one, and the name of the backend."""
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            return torch.as_tensor(rows, device="cuda"), "PyTorch on CUDA"
    with suppress(ImportError):
        import cupy

        if cupy.is_available():
            return cupy.asarray(rows), "CuPy"
    return rows, "NumPy"


digits = load_digits()
X, backend = on_best_backend(digits.data.astype("float32"))
print(f"{X.shape[0]:,} handwritten digits of {X.shape[1]} pixels, with {backend}")

print("\nTen clusters, scored by themselves and against the true digits:\n")
labels = xclust.KMeans(10, random_state=0).fit_predict(X)
print(xclust.evaluate(X, labels, labels_true=digits.target))

print("\nChoosing k, without the true digits:\n")
selection = xclust.select_k(X, range(2, 17), random_state=0)
print(selection)

figure = Figure(figsize=(10, 6.6), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[5, 3])
left, right = top.subplots(1, 2, width_ratios=[5, 4])
xclust.plot.clusters(X, selection.model.labels_, ax=left)
xclust.plot.silhouette(X, selection.model.labels_, ax=right)
xclust.plot.selection(selection, ax=bottom.subplots(1, 3))
figure.savefig("demo.png", dpi=120)
print("\nSaved demo.png")
