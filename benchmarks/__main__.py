"""Time xclust beside each installed peer, and check that the answers agree."""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from . import report
from .contestants import CONTESTANTS
from .inputs import GPU_FORMS, device
from .jobs import CDIST, SUITES, Job
from .measure import blas_kernels, measure

BACKENDS = ("numpy", "torch", "cuda", "cupy")
NEEDS = {"torch": "torch", "cuda": "torch", "cupy": "cupy", "dask1": "distributed", "dask2": "distributed"}
YARDSTICKS = ("xclust", "copy", "true centres", "no weights", "default KMeans", "exact pass", "silhouette")
BUDGETS = {"cpu": 3.0, "features": 3.0, "many": 3.0, "gpu": 0.3, "sweep": 0.2}  # Seconds of repeats for each row.


class Workers(dict[str, ProcessPoolExecutor]):
    """A process for each contestant, since the thread pools of libraries that share one disturb each other."""

    def call(self, name: str, function: Callable, *arguments: Any) -> Any:
        if name not in self:
            self[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self[name].submit(function, *arguments).result()
        except BrokenExecutor:
            self.close(name)
            return {"error": "the process died"}

    def close(self, *names: str) -> None:
        for name in self.keys() & names:
            self.pop(name).shutdown()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help="cpu (the default), features, many, gpu or sweep")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the jobs whose title matches")
    parser.add_argument("--list", action="store_true", help="print the jobs' titles and stop")
    parser.add_argument("--backend", type=lambda text: text.split(","), help=f"some of {','.join(BACKENDS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results there, after each job")
    parser.add_argument("--rows", type=int, help="cut every array to this many rows, for a dry run")
    parser.add_argument("--skip-peers", action="store_true", help="time xclust alone")
    parser.add_argument("--skip-slow", action="store_true", help="leave out the torch.cdist silhouette")
    parser.add_argument("--avx2", action="store_true", help="limit xclust and the peers to AVX2, as on most laptops")
    args = parser.parse_args()
    args.suites = args.suites or ["cpu"]
    if unknown := (set(args.suites) - set(SUITES)) | (set(args.backend or ()) - set(BACKENDS)):
        parser.error(f"unknown suite or backend: {', '.join(sorted(unknown))}")
    if missing := [backend for backend in args.backend or () if not installed(f"xclust:{backend}")]:
        parser.error(f"not installed: {', '.join(missing)}")
    needs_gpu = "gpu" in args.suites or set(args.backend or ()) & set(GPU_FORMS)
    may_use_gpu = needs_gpu or ("sweep" in args.suites and not args.backend)
    args.gpu = bool(may_use_gpu and not args.list and find_spec("torch") and device() == "cuda")
    if needs_gpu and not (args.gpu or args.list or (args.rows and find_spec("torch"))):
        parser.error("torch finds no CUDA device; with --rows, CPU tensors stand in for a dry run")
    return args


def avx2_environment() -> dict[str, str]:
    """For the contestants' processes. SuperKMeans has no such setting, so only its BLAS is limited."""
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in found if name.startswith(("AVX512", "X86_V4"))),
        "OPENBLAS_CORETYPE": "Haswell",
        "OPENBLAS_L2_SIZE": "512",  # KiB, as on a Zen 3. Sized for the cache of a Zen 5, that kernel crashes.
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "FAISS_OPT_LEVEL": "AVX2",
        "FAISS_SIMD_LEVEL": "AVX2",
    }


def installed(contestant: str) -> bool:
    name, form = contestant.split(":")
    return all(find_spec(module) for module in (CONTESTANTS[name][0], NEEDS.get(form, "numpy")))


def line_up(job: Job, suite: str, args: argparse.Namespace) -> list[str]:
    """The contestants for a job, xclust first."""
    defaults = {
        "cpu": ["numpy"],
        "features": ["numpy"],
        "many": ["numpy"],
        "gpu": ["cuda"],
        "sweep": BACKENDS if args.gpu else BACKENDS[:2],
    }
    forms = [form for form in job.forms or args.backend or defaults[suite] if installed(f"xclust:{form}")]
    forms = [form for form in forms if form in GPU_FORMS or not job.gpu_only]
    chosen = [f"xclust:{form}" for form in forms]
    for peer in filter(installed, job.peers):
        name, form = peer.split(":")
        same_device = (form in GPU_FORMS) in {ours in GPU_FORMS for ours in forms}
        yardstick = name in YARDSTICKS
        skipped = (args.skip_peers and not yardstick) or (args.skip_slow and peer == CDIST)
        unwanted = name == "xclust" and args.backend and not job.forms
        if same_device and not skipped and not unwanted:
            chosen.append(peer)
    return chosen


def run(job: Job, suite: str, args: argparse.Namespace, workers: Workers, scratch: Path) -> list[report.Row]:
    rows: list[report.Row] = []
    for contestant in line_up(job, suite, args):
        if not rows:
            print(job)
        arguments = (job, contestant, scratch, BUDGETS[suite])
        if job.first_call:
            result = workers.call("fresh", measure, *arguments)
            workers.close("fresh")
        elif contestant.split(":")[1] in GPU_FORMS:  # Here, so that the rows reach the device only once.
            result = measure(*arguments)
        else:
            known = contestant in workers
            result = workers.call(contestant, measure, *arguments)
            if not known and "blas" in result:  # A bundled BLAS may have picked a slow kernel.
                print(f"  ({contestant} has loaded {result['blas']})")
        rows.append({"suite": suite, "job": str(job), "contestant": contestant} | result)
        rows[-1] |= report.judge(job, rows[-1], rows[0])
        print(report.format_row(job, rows[-1], rows[0]), flush=True)
    if rows and job.quality and "error" not in rows[0]:
        rows[0]["quality"] = report.QUALITY[job.quality](job, [row for row in rows if "error" not in row])
        if rows[0]["quality"]:
            print(f"  {rows[0]['quality']}")
    return rows


def main() -> int:
    args = parse()
    jobs = [(suite, job.shrunk(args.rows) if args.rows else job) for suite in args.suites for job in SUITES[suite]()]
    jobs = [(suite, job) for suite, job in jobs if re.search(args.only, str(job))]
    if args.list:
        print(*(f"{suite}: {job}" for suite, job in jobs), sep="\n")
        return 0
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # Let each child's BLAS detect the hardware.
        os.environ.pop(name, None)
    if args.avx2:
        os.environ.update(avx2_environment())

    workers, results = Workers(), []
    header = report.environment(args.gpu)
    header["BLAS"] = blas_kernels() if args.suites == ["gpu"] else workers.call("header", blas_kernels)
    workers.close("header")
    if args.avx2:
        header["CPU"] += ", limited to AVX2"
    if args.rows:
        header["dry run"] = f"at most {args.rows} rows, to which the targets do not apply"
    print(*(f"{name}: {text}" for name, text in header.items()), sep="\n")
    print(f"\nratio: a row's time over the first row's; *: no warm-up\n{report.HEADINGS}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for suite, job in jobs:
            results.append(run(job, suite, args, workers, Path(scratch)))
            if args.json:
                saved = {"environment": header, "rows": [row for rows in results for row in rows]}
                args.json.write_text(json.dumps(saved, indent=1))
        workers.close(*workers)
    if ranking := report.worst_first([rows for rows in results if rows and rows[0]["suite"] == "sweep"]):
        print("\nAgainst the fastest peer, worst first", *ranking, sep="\n")
    return any("error" in row and row["contestant"].startswith("xclust") for rows in results for row in rows)


if __name__ == "__main__":
    raise SystemExit(main())
