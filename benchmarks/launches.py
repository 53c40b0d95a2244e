"""Count the launches and the waits for the device that small calls make on a GPU. No GPU is needed.

    python -m benchmarks.launches [--portable] [--lines] [--only REGEX]

The calls run on the tests' stand-ins, with the kernels in Triton's interpreter. A launch is a kernel, or any PyTorch
operation but a view, an empty allocation or the reading of a scalar. A wait is anything that a GPU must finish before
the host can go on, blocking uploads included.
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

import xclust
from tests import stand_ins
from tests.stand_ins.machine import ledger

N_ROWS = 2048
N_FEATURES = 64
K = 8
BASELINE = json.loads(Path(__file__).with_suffix(".json").read_text())  # release 0.2.0: [launches, waits]


def calls() -> dict[str, Callable[[], object]]:
    import torch

    rng = np.random.default_rng(0)
    labels = torch.asarray(rng.integers(K, size=N_ROWS), device="cuda")
    X = torch.asarray(rng.normal(size=(N_ROWS, N_FEATURES)).astype(np.float32), device="cuda")
    others = labels.flip(0)
    groups = X + 8 * X[labels]
    start = X[:K].clone()
    model = xclust.KMeans.from_centers(start)
    model.predict(X[:1])  # the first call also checks the centres

    def stream_batches() -> None:
        learner = xclust.MiniBatchKMeans(K, random_state=0)
        for batch in groups.split(256):
            learner.partial_fit(batch)

    return {
        "predict": lambda: model.predict(X),
        "transform": lambda: model.transform(X),
        "nearest three": lambda: model.nearest(X, 3),
        "Calinski-Harabasz": lambda: xclust.calinski_harabasz_score(X, labels),
        "Davies-Bouldin": lambda: xclust.davies_bouldin_score(X, labels),
        "cosine silhouette": lambda: xclust.silhouette_score(X, labels, metric="cosine"),
        "Euclidean silhouette": lambda: xclust.silhouette_score(X, labels),
        "Dunn": lambda: xclust.dunn_score(X[:256], labels[:256]),
        "C-index": lambda: xclust.c_index_score(X, labels),
        "DISCO": lambda: xclust.disco_score(X[:256], labels[:256]),
        "adjusted Rand": lambda: xclust.adjusted_rand_score(labels, others),
        "evaluate": lambda: xclust.evaluate(X, labels),
        "six iterations from a given start": lambda: xclust.KMeans(K, init=start, max_iter=6, tol=0).fit(X),
        "default fit": lambda: xclust.KMeans(K, random_state=0).fit(groups[:512]),
        "eight batches of partial_fit": stream_batches,
        "balanced fit": lambda: xclust.BalancedKMeans(K, random_state=0).fit(groups[:512]),
        "batched fit": lambda: xclust.BatchedKMeans(K, random_state=0).fit(groups[:512].reshape(4, 128, -1)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--portable", action="store_true", help="count without the kernels")
    parser.add_argument("--lines", action="store_true", help="name the lines that cause most")
    parser.add_argument("--only", default="", metavar="REGEX", help="count the calls whose title matches")
    args = parser.parse_args()
    stand_ins.install()
    xclust.set_config(fused_kernels=not args.portable)
    print(f"{'':36}{'launches':>9}{'0.2.0':>7}{'waits':>9}{'0.2.0':>7}")
    for title, call in calls().items():
        if re.search(args.only, title):
            cost = ledger.cost(call)
            launches, waits = BASELINE["portable" if args.portable else "kernels"][title]
            print(f"{title:36}{cost['launches']:9}{launches:7}{cost['waits']:9}{waits:7}", flush=True)
            if args.lines:
                print(*(f"    {kind}: {ledger.worst(kind, 8)}" for kind in ("launches", "waits")), sep="\n")


if __name__ == "__main__":
    main()
