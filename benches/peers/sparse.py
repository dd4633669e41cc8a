"""A durable LIBSVM import, beside XGBoost's parse into memory."""

import warnings
from pathlib import Path

import numpy as np
import xgboost
from measure import interleave, remove, report, seconds, sync

import lastgood

BYTES = 100_000_000


def run(folder: Path, rounds: int) -> None:
    rng, text, path = np.random.default_rng(0), folder / "data.libsvm", folder / "run"

    def line() -> str:
        entries = zip(np.cumsum(rng.integers(1, 2000, 40)), rng.random(40), strict=True)
        return f"{rng.integers(2)} " + " ".join(f"{index}:{value:.6g}" for index, value in entries) + "\n"

    block = "".join(line() for _ in range(10_000))
    text.write_text((block * (BYTES // len(block) + 1))[:BYTES].rpartition("\n")[0] + "\n")
    sync(text)

    def ours() -> float:
        remove(path)
        with lastgood.open(path) as run:
            return seconds(lambda: run.import_dataset("data", text))

    def parse() -> xgboost.DMatrix:
        with warnings.catch_warnings(action="ignore"):
            return xgboost.DMatrix(f"{text}?format=libsvm")

    times = interleave({"ours": ours, "XGBoost": lambda: seconds(parse)}, 2 * rounds)
    with lastgood.open(path, readonly=True) as run:
        stored, parsed = run.dataset("data").to_scipy(), parse().get_data()
    # XGBoost's own parser does not round every value correctly.
    assert np.array_equal(stored.indices, parsed.indices) and np.allclose(stored.data, parsed.data, rtol=1e-5)
    report("import 100 MB of LIBSVM, durably", times.pop("ours"), times, 0.6)
