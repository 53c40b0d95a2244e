"""Two single-threaded ranks against one single-threaded process. The target is 1.7 times as fast.

Run as ``python -m benchmarks.ranks``.
"""

import argparse
import os
import sys
import tempfile
import time

import numpy as np
import torch
from torch import distributed

import xclust
from benchmarks.data import NOISE, embeddings


def best_time(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(rank, folder, options):
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    xclust.set_config(n_threads=1, progress=False)
    X = np.tile(embeddings(options.rows), (options.copies, 1))
    if options.copies > 1:
        X += NOISE * np.random.default_rng(0).standard_normal(X.shape, np.float32)
    labels = xclust.KMeans(32, random_state=0).fit_predict(X)
    own = slice(rank * len(X) // 2, (rank + 1) * len(X) // 2)
    init = X[np.random.default_rng(0).choice(len(X), 1024, replace=False)]
    jobs = {
        "25 iterations, k=1024": lambda rows, _: xclust.KMeans(1024, init=init, max_iter=25, tol=0).fit(rows),
        "Euclidean silhouette, k=32": xclust.silhouette_score,
    }
    for name, job in jobs.items():
        both = best_time(lambda job=job: job(xclust.sharded(X[own]), labels[own]), options.repeats)
        if rank == 0:
            alone = best_time(lambda job=job: job(X, labels), options.repeats)
            print(f"| {name} | {alone:.2f} s | {both:.2f} s | {alone / both:.2f} |", flush=True)
        distributed.barrier()
    distributed.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--copies", type=int, default=4, help="of those rows, each with a little noise")
    parser.add_argument("--repeats", type=int, default=3, help="of which the best counts")
    options = parser.parse_args()
    embeddings(options.rows)  # built once, before the ranks start
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    print("| job | one process | two ranks | ratio |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(measure, (folder, options), nprocs=2)


if __name__ == "__main__":
    main()
