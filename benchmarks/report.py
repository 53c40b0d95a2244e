"""The header, the rows of the table, and the verdict on each target."""

import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

from .inputs import GPU_FORMS, working_memory
from .jobs import FITS, ON_CUPY, PLANTED, Job

Row = dict[str, Any]
PACKAGES = re.compile(
    r"xclust|numpy|numba|scipy|torch|triton|cupy.*|dask|scikit-learn|faiss.*|superkmeans|flashlib|torchmetrics|cuml.*|bkmeans"
)
COLUMNS = "  {:<27}{:>11}{:>7}{:>9}  {:<18}{:>9}  {}"
HEADINGS = COLUMNS.format("contestant", "time", "runs", "ratio", "target", "peak MiB", "answer")


def environment(with_gpu: bool) -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {f"{d.name} {d.version}" for d in metadata.distributions() if PACKAGES.fullmatch(str(d.name).lower())}
    found = {"CPU": f"{model[1] if model else platform.machine()}, {cores} cores"}
    if with_gpu:
        import torch

        found["GPU"] = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    return found | {"Python": platform.python_version(), "packages": ", ".join(sorted(versions))}


def _verdict(target: str, met: bool) -> str:
    return f"{target} {'met' if met else 'MISSED'}"


def judge(job: Job, row: Row, first: Row) -> Row:
    """The ratio of `row` to the job's first row, which is xclust's, and how it stands to its target."""
    contestant = row["contestant"]
    if "error" in row or "error" in first or contestant == PLANTED:
        return {}
    if row is first:
        return {"target": _verdict(f"<= {job.seconds:g} s", row["seconds"] <= job.seconds)} if job.seconds else {}
    ratio = row["seconds"] / first["seconds"]
    if contestant == ON_CUPY and first["contestant"] == "xclust:cuda" and job.task in FITS:
        return {"ratio": ratio, "target": _verdict("<= 1.2x", ratio <= 1.2)}
    least = job.peers.get(contestant)
    return {"ratio": ratio, "target": _verdict(f">= {least:.3g}x", ratio >= least)} if least else {"ratio": ratio}


def _answer(job: Job, row: Row, first: Row) -> str:
    parts = [f"{row['gb_per_second']:.1f} GB/s"] if "gb_per_second" in row else []
    compared = row is not first and "error" not in first
    if "inertias" in row:
        inertia = fmean(row["inertias"])
        change = f" ({inertia / fmean(first['inertias']) - 1:+.3%})" if compared else ""
        parts += [f"inertia {inertia:.7g}{change}", f"{row['iterations']} iterations" if row["iterations"] else ""]
    elif "wrong_labels" in row:
        parts += [f"{row['wrong_labels']} labels differ from float64"]
        parts += [f"worst by {row['worst_excess']:.0e} of the mean squared distance"] if row["wrong_labels"] else []
    elif job.task == "select_k":
        parts += [f"k={row['value']:.0f}"]
    elif "value" in row:
        parts += [f"{row['value']:.7g}"]
        if compared:
            agrees = math.isclose(row["value"], first["value"], rel_tol=1e-4, abs_tol=1e-5)
            parts += [f"difference {abs(row['value'] - first['value']):.0e}", "" if agrees else "DISAGREES"]
    if (share := row.get("serial_share")) is not None:
        is_long = row["seconds"] >= 1
        parts += [_verdict(f"serial {share:.0%}: < 10%", share < 0.1) if is_long else f"serial {share:.0%}"]
    return ", ".join(filter(None, parts))


def format_row(job: Job, row: Row, first: Row) -> str:
    if "error" in row:
        return f"  {row['contestant']:<27}FAILED {' '.join(row['error'].split())[:200]}"
    seconds, peak = row["seconds"], row["peak_mib"]
    time = f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3f} ms"
    return COLUMNS.format(
        row["contestant"],
        "" if row["contestant"] == PLANTED else time,
        f"{row['runs']}{'' if row['warmed'] else '*'}",
        f"{row['ratio']:.2f}x" if "ratio" in row else "",
        row.get("target", ""),
        "" if peak is None else f"{peak:.0f}",
        _answer(job, row, first),
    )


def _inertia(job: Job, rows: list[Row]) -> str:
    peers = [fmean(row["inertias"]) for row in rows if not row["contestant"].startswith("xclust")]
    return _verdict("mean inertia no higher than a peer's:", fmean(rows[0]["inertias"]) <= min(peers)) if peers else ""


def _seeds(job: Job, rows: list[Row]) -> str:
    best = min(min(row["inertias"]) for row in rows)
    shares = {row["contestant"]: fmean(inertia <= 1.01 * best for inertia in row["inertias"]) for row in rows}
    listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if name != PLANTED)
    return _verdict(f"seeds within 1% of the best error ({listed}): >= 95%", shares[rows[0]["contestant"]] >= 0.95)


def _labels(job: Job, rows: list[Row]) -> str:
    return _verdict("no label wrong beyond float32 rounding (1e-6):", rows[0]["worst_excess"] <= 1e-6)


def _memory(job: Job, rows: list[Row]) -> str:
    peak, budget = rows[0]["peak_mib"], working_memory(job.data)
    return "" if peak is None else _verdict(f"peak within 1.5x of working_memory={budget:.0f}:", peak <= 1.5 * budget)


# Targets on the answers, judged when all of a job's rows are in.
QUALITY = {"inertia": _inertia, "seeds": _seeds, "labels": _labels, "memory": _memory}


def worst_first(results: list[list[Row]]) -> list[str]:
    """Each of xclust's rows against the fastest peer on the same kind of device."""

    def on_gpu(row: Row) -> bool:
        return row["contestant"].split(":")[1] in GPU_FORMS

    ranked = []
    for rows in results:
        timed = [row for row in rows if "error" not in row]
        ours = [row for row in timed if row["contestant"].startswith("xclust")]
        for row in ours:
            if peers := [peer for peer in timed if peer not in ours and on_gpu(peer) == on_gpu(row)]:
                best = min(peers, key=lambda peer: peer["seconds"])
                times = f"{row['contestant']:<14}{row['seconds'] * 1000:>11.3f} ms  {best['contestant']:<20}"
                ranked.append((best["seconds"] / row["seconds"], times + row["job"]))
    return [f"{ratio:>9.2f}x  {text}" for ratio, text in sorted(ranked)]
