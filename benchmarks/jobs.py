"""What is measured, against whom, and the target for each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from .data import Data

FITS = ("lloyd", "fit", "minibatch")  # From a given start; with the defaults; MiniBatchKMeans with its defaults.
SHARED_EXTERNAL = (
    *("rand_score", "adjusted_rand_score", "fowlkes_mallows_score", "mutual_info_score"),
    *("normalized_mutual_info_score", "adjusted_mutual_info_score", "homogeneity_score", "completeness_score"),
    *("v_measure_score", "contingency_matrix", "pair_confusion_matrix"),
)
OWN_EXTERNAL = ("pair_jaccard_score", "variation_of_information_score", "purity_score", "matched_accuracy_score")
SHARED_INTERNAL = ("calinski_harabasz_score", "davies_bouldin_score")
OWN_INTERNAL = ("simplified_silhouette_score", "wcss_score", "xie_beni_score", "pbm_score", "wemmert_gancarski_score")
ALL_PAIRS = ("c_index", "gamma", "point_biserial", "mcclain_rao")
MANY = ("many clusters", "many clusters unrefined")  # Fits that also label every row.
PROCESSES = ("new process", "first process")  # Each starts Python; the second with no kernels on disk.
ERRORS = ("codebooks", "balanced", *MANY)  # Tasks whose answer is an inertia.
N_NEAREST, N_SINGLE_ROWS, N_BATCHES, SUBSPACE = 8, 200, 200, 8
COSINE = {"metric": "cosine"}

# A contestant is "library:form", where the form says how the rows are held (see inputs.py).
SKLEARN, FAISS, SUPER, BKMEANS = "scikit-learn:numpy", "FAISS:numpy", "SuperKMeans:numpy", "bkmeans:numpy"
FLASH, METRICS, CDIST, CUML = "flashlib:cuda", "torchmetrics:cuda", "torch.cdist:cuda", "cuML:cupy"
BRUTE, PLANTED, ON_CUPY = "brute force:numpy", "true centres:numpy", "xclust:cupy"
TABLE, CONSTRAINED = "SciPy cdist:numpy", "k-means-constrained:numpy"
HIERARCHY = "SuperKMeans hierarchy:numpy"
# xclust's own calls, as yardsticks for its others.
ONE_PASS = "exact pass:numpy"
UNWEIGHTED, OWN_FIT, OWN_SILHOUETTE = "no weights:numpy", "default KMeans:numpy", "silhouette:numpy"


@dataclass(frozen=True)
class Job:
    """One call on one array. A ratio is a peer's time over xclust's, so above 1 xclust is faster."""

    task: str  # One of FITS, a method of a fitted KMeans, a public function, or a case in contestants.py.
    data: Data
    k: int
    peers: dict[str, float | None] = field(default_factory=dict)  # Each with the least ratio aimed for, if any.
    options: dict[str, str] = field(default_factory=dict)
    iterations: int = 0
    ks: tuple[int, ...] = ()
    seeds: int = 1
    random_labels: bool = False
    weighted: bool = False
    forms: tuple[str, ...] = ()  # xclust's forms, where they are not the chosen backends.
    seconds: float | None = None
    quality: str = ""  # A key of report.QUALITY.
    heavy: bool = False  # Not worth a warm-up of its own; comes after the jobs that compile its kernels.
    gpu_only: bool = False
    first_call: bool = False

    def __str__(self) -> str:
        details = (
            *self.options.values(),
            f"k={self.ks[0]}..{self.ks[-1]}" if self.ks else f"k={self.k}",
            f"iterations={self.iterations}" if self.iterations else "",
            "random labels" if self.random_labels else "",
            "weighted" if self.weighted else "",
            "first call" if self.first_call else "",
            *self.forms,
        )
        return f"{self.task} {' '.join(filter(None, details))} on {self.data}"

    def shrunk(self, rows: int) -> "Job":
        n = min(self.data.n, rows)
        ks = tuple(k for k in self.ks if k <= n // 4)
        return replace(self, data=replace(self.data, n=n), k=min(self.k, n // 4), ks=ks)


def cpu() -> Iterator[Job]:
    text, photo = Data("embeddings", 60_000, 384), Data("pixels", 273_280, 3)
    yield Job("silhouette_score", text, 32, {SKLEARN: 60})
    yield Job("silhouette_score", text, 32, {SKLEARN: 800}, COSINE)
    yield Job("silhouette_score", text, 256, {SKLEARN: 100})
    yield Job("silhouette_score", text, 32, {SKLEARN: 15}, random_labels=True)
    yield Job("silhouette_score", Data("blobs", 60_000, 3), 32, {SKLEARN: 200})
    for d, ratio in ((3, 200), (32, 100)):
        yield Job("silhouette_score", Data("blobs", 20_000, d), 32, {SKLEARN: ratio}, {"metric": "manhattan"})
    yield Job("dunn_score", text, 32, {BRUTE: 150})
    for task, ratio in zip(SHARED_INTERNAL, (8, 4), strict=True):
        for k in (32, 1024):
            yield Job(task, text, k, {SKLEARN: ratio})
    for task, ratio in (("adjusted_rand_score", 5), ("adjusted_mutual_info_score", 100)):
        yield Job(task, Data("uniform", 1_000_000, 1), 1000, {SKLEARN: ratio}, random_labels=True)
    for task in ("silhouette_score", *SHARED_INTERNAL, *SHARED_EXTERNAL):
        yield Job(task, Data("blobs", 150, 4, "float64"), 3, {SKLEARN: 0.5})
    for task in ("dunn_score", *OWN_INTERNAL, *OWN_EXTERNAL):
        yield Job(task, Data("blobs", 150, 4, "float64"), 3)

    for data, k, given, default in ((text, 32, 2, 4), (text, 256, 3.5, 8), (text, 1024, 3, 8), (photo, 64, 3, 5)):
        yield Job("lloyd", data, k, dict.fromkeys((SKLEARN, FAISS, SUPER), given), iterations=25)
        yield Job("fit", data, k, {SKLEARN: default}, seeds=3, quality="inertia")
    for d, k in ((8, 256), (32, 20)):
        yield Job("lloyd", Data("uniform", 60_000, d), k, dict.fromkeys((SKLEARN, FAISS, SUPER), 2), iterations=25)
    yield Job("predict", text, 1024, {SKLEARN: 2, FAISS: 2}, quality="labels")
    yield Job("predict", photo, 64, {SKLEARN: 2, FAISS: 2}, quality="labels")
    yield Job("transform", text, 256, {SKLEARN: 2})
    for k in (32, 1024):
        yield Job("single rows", text, k, {SKLEARN: 0.5, FAISS: 0.5})
    yield Job("new process", replace(text, n=10_000), 32, {SKLEARN: 2})
    yield Job("first process", replace(text, n=10_000), 32, {SKLEARN: 1 / 3}, heavy=True)
    for kind, n, d, k in (
        ("equal groups", 3000, 2, 20),
        ("equal groups", 7500, 2, 50),
        ("unequal groups", 6500, 2, 8),
        ("unequal groups", 20_000, 8, 40),
        ("equal groups", 100_000, 2, 100),
    ):
        data = Data(kind, n, d, "float64", groups=k)
        yield Job("fit", data, k, {BKMEANS: 1, SKLEARN: None, PLANTED: None}, seeds=20, quality="seeds")
    yield Job("minibatch", text, 1024, {SKLEARN: 2}, seeds=3, quality="inertia")
    yield Job("select_k", replace(text, n=20_000), 12, {SKLEARN: 20}, ks=tuple(range(2, 13)))

    large = replace(text, copies=4)
    mapped = Job("lloyd", large, 256, {"xclust:numpy": 1 / 1.5}, forms=("memmap",), quality="memory")
    yield replace(mapped, iterations=25)
    for task in ("fit", "predict", *SHARED_INTERNAL):
        yield replace(mapped, task=task)
    yield replace(mapped, task="silhouette_score", options=COSINE)
    yield replace(mapped, task="silhouette_score", data=text, peers={"xclust:numpy": None})
    yield Job("lloyd", large, 1024, {"xclust:dask1": 1.5}, iterations=10, forms=("dask2",))


def features() -> Iterator[Job]:
    text = Data("embeddings", 60_000, 384)
    fewer, fewest = replace(text, n=20_000), replace(text, n=10_000)
    yield Job("nearest", text, 1024, {FAISS: 2})
    yield Job("codebooks", fewer, 256, {FAISS: 2}, iterations=25)
    yield Job("codebooks", fewer, 256, {FAISS: 0.5})
    yield Job("single codes", fewest, 256, {FAISS: None})
    yield Job("balanced", fewest, 100, {CONSTRAINED: 30})
    yield Job("disco_score", fewest, 32, {TABLE: 20})
    for n in (50_000, 500_000):
        yield Job("disco_score", Data("blobs", n, 2), 20)
    yield Job("connectivity_score", fewer, 32)
    yield Job("all pairs", fewer, 32, {OWN_SILHOUETTE: 1 / 5}, random_labels=True)
    for task in ("silhouette_score", "dunn_score", *SHARED_INTERNAL):
        yield Job(task, text, 32, {UNWEIGHTED: 1 / 1.2}, weighted=True)
    yield Job("balanced", replace(text, n=50_000, copies=20), 1000, {OWN_FIT: 1 / 3}, heavy=True)
    yield Job("estimate_silhouette", replace(text, n=50_000, copies=40), 100, {OWN_FIT: 1})


def many() -> Iterator[Job]:
    text = Data("embeddings", 60_000, 384)
    tokens = Data("tokens", 300_000, 384)
    yield Job("many clusters", text, 3000, {FAISS: 2, HIERARCHY: None}, iterations=10)
    yield Job("many clusters unrefined", text, 3000, {HIERARCHY: None})
    yield Job("many clusters", tokens, 8192, {FAISS: 4}, iterations=10, heavy=True)
    yield Job("many clusters unrefined", tokens, 8192, {HIERARCHY: 1}, seeds=3, quality="inertia")
    yield Job("many clusters", Data("blobs", 1_000_000, 128), 50_000, {ONE_PASS: 1 / 4}, heavy=True)


def gpu() -> Iterator[Job]:
    text = Data("embeddings", 1_000_000, 384)
    yield Job("predict", text, 1024, {FLASH: 1, ON_CUPY: None}, quality="labels")
    for dtype, ratios in (("float32", {25: 2, 100: 2}), ("float16", {25: 1.2, 100: 2})):
        for k in (64, 1024, 8192):
            for iterations, ratio in ratios.items():
                others = {ON_CUPY: None, CUML: None} if (dtype, iterations) == ("float32", 25) else {}
                yield Job("lloyd", replace(text, dtype=dtype), k, {FLASH: ratio, **others}, iterations=iterations)
    yield Job("fit", text, 1024, {FLASH: None, ON_CUPY: None}, seconds=0.5, quality="inertia")

    for task in SHARED_INTERNAL:
        for k, ratio in ((64, 5), (1024, 50)):
            yield Job(task, text, k, {METRICS: ratio})
    yield Job("silhouette_score", text, 64, {ON_CUPY: None}, COSINE, seconds=0.01)
    yield Job("silhouette_score", text, 64, {ON_CUPY: None, CDIST: 100}, seconds=0.24)
    yield Job("silhouette_score", text, 64, random_labels=True, seconds=2)
    yield Job("dunn_score", text, 64, seconds=1)

    # One pass with little arithmetic, so that the transfer is the limit.
    yield Job("predict", text, 64, {"copy:pinned": 0.7}, forms=("pinned",))
    yield Job("predict", text, 64, {"copy:pageable": 0.7, "copy:pinned": None}, forms=("pageable",))
    yield Job("select_k", text, 1024, ks=tuple(2**power for power in range(3, 11)), seconds=10, heavy=True)
    yield Job("silhouette_score", replace(text, copies=10), 1024, forms=("cuda",), seconds=5, heavy=True)


SHAPES = (
    (Data("blobs", 100, 2, "float64"), 2),
    (Data("uniform", 1000, 1536, "float16"), 10),
    (Data("digits", 1797, 64, "float64"), 10),
    (Data("heavy tails", 5000, 20, "float64"), 1000),
    (Data("blobs", 8000, 1536), 50),
    (Data("uniform", 10_000, 2), 100),
    (Data("heavy tails", 10_000, 128, "float16"), 5),
    (Data("uniform", 20_000, 16), 10_000),
    (Data("blobs", 100_000, 100, "float64"), 30),
    (Data("pixels", 273_280, 3), 16),
    (Data("blobs", 1_000_000, 2, "float64"), 2),
    (Data("heavy tails", 1_000_000, 8), 20),
    (Data("one-hot", 20_000, 200), 50),
    (Data("uniform", 500_000, 1), 16),
)


GPU_SHAPES = (
    (Data("blobs", 1_000_000, 128), 1000),
    (Data("blobs", 200_000, 1536, "float16"), 256),
    (Data("uniform", 1_000_000, 32), 256),
    (Data("uniform", 1_000_000, 3), 1000),
    (Data("heavy tails", 500_000, 300, "float64"), 500),
)


def sweep() -> Iterator[Job]:
    for data, k in SHAPES:
        yield from _every_function(data, k)
    for data, k in GPU_SHAPES:
        yield Job("lloyd", data, k, {FLASH: None}, iterations=25, gpu_only=True)
        yield Job("predict", data, k, {FLASH: None}, gpu_only=True)
        yield from (Job(task, data, k, gpu_only=True) for task in ("fit", "silhouette_score", "dunn_score"))
    for task in ("fit", "silhouette_score", "calinski_harabasz_score", "adjusted_rand_score"):
        data = Data("blobs", 5000, 64)
        yield Job(task, data, 10, {SKLEARN: None}, random_labels=task != "fit", first_call=True)
    yield Job("lloyd", Data("blobs", 200_000, 64), 256, {FLASH: None}, iterations=10, gpu_only=True, first_call=True)


def _every_function(data: Data, k: int) -> Iterator[Job]:
    def job(task: str, *peers: str, pairs: bool = False, **more) -> Job:
        if pairs:  # Quadratic peers are left out early, and the CPU altogether somewhat later.
            peers = tuple(peer for peer in peers if data.n <= (10_000 if peer.endswith(":numpy") else 300_000))
        return Job(task, data, k, dict.fromkeys(peers), gpu_only=pairs and data.n > 20_000, **more)

    yield job("lloyd", SKLEARN, FAISS, FLASH, CUML, iterations=10)
    yield job("fit", SKLEARN, CUML)
    yield job("minibatch", SKLEARN)
    yield job("predict", SKLEARN, FAISS, FLASH)
    yield job("score", SKLEARN)
    yield job("partial_fit", SKLEARN)
    yield job("nearest", FAISS)
    yield job("balanced")
    yield job("representatives")
    if data.n * k <= 10**8:
        yield job("transform", SKLEARN)
    yield job("silhouette_score", SKLEARN, CDIST, CUML, pairs=True)
    yield job("dunn_score", BRUTE, pairs=True)
    yield from (job(task, pairs=True) for task in ("disco_score", "connectivity_score", "all pairs"))
    if data.kind != "pixels":  # Black has no direction.
        yield job("silhouette_score", *([SKLEARN] if data.n <= 10_000 else []), options=COSINE)
    yield from (job(task, SKLEARN, METRICS) for task in SHARED_INTERNAL)
    yield from (job(task) for task in OWN_INTERNAL)
    yield job("estimate_silhouette")
    if data.n <= 5000:  # These repeat the work above: small shapes show what they add to it.
        yield from (job(task, SKLEARN) for task in ("silhouette_samples", "evaluate", "compare"))
        yield job("silhouette_score", SKLEARN, options={"metric": "manhattan"})
        yield job("select_k", SKLEARN, ks=(2, 3, 4, 5))
        yield job("stability")
    if data.d <= 16:  # The columns play no part in an external index.
        k_squared = ("contingency_matrix", "adjusted_mutual_info_score") if k > 1000 else ()
        yield from (job(task, SKLEARN) for task in SHARED_EXTERNAL if task not in k_squared)
        yield from (job(task) for task in OWN_EXTERNAL)


SUITES = {"cpu": cpu, "features": features, "many": many, "gpu": gpu, "sweep": sweep}
