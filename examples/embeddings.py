"""Cluster embeddings by direction, choose k and inspect the result. Saves three figures in the working directory.

Usage: python embeddings.py [embeddings.npy]

The file holds one embedding in each row. Without it, scikit-learn's digits stand in.
"""

import sys

import numpy as np
import torch

import xclust

if len(sys.argv) > 1:
    rows = np.load(sys.argv[1])
else:
    from sklearn.datasets import load_digits

    rows = load_digits().data
X = torch.as_tensor(rows, dtype=torch.float32, device="cuda" if torch.cuda.is_available() else "cpu")

selection = xclust.select_k(X, range(2, 16), metric="cosine", random_state=0)
print(selection, end="\n\n")
print(selection.scores[selection.best_k].clusters)

labels = selection.model.labels_  # a tensor, on the device of X
xclust.plot.selection(selection)[0].figure.savefig("embeddings_selection.png", dpi=150)
xclust.plot.silhouette(X, labels, metric="cosine").figure.savefig("embeddings_silhouette.png", dpi=150)
xclust.plot.clusters(X, labels, metric="cosine").figure.savefig("embeddings_clusters.png", dpi=150)
