import contextlib
import multiprocessing
import os
import signal
from pathlib import Path

import pytest
from jobs import Job

# Sums depend on the number of threads, and tests compare the bits of this process with those of its children.
os.environ["OMP_NUM_THREADS"] = "1"

# Importing these takes seconds, so the tests' many processes are forked from one that has done it.
multiprocessing.set_forkserver_preload(
    [
        "datasets",
        "lastgood.lightning",
        "lastgood.transformers",
        "torch._dynamo",
        "torch.distributed.checkpoint.state_dict",
        "torch.distributed.fsdp",
        "transformers.models.gpt2.modeling_gpt2",
        "webdataset",
    ]
)


def pytest_generate_tests(metafunc):
    """Give `example` the script that the test's mark names, and each released copy that differs from it."""
    if mark := metafunc.definition.get_closest_marker("example"):
        root = Path(__file__).parents[2]
        paths = [*sorted(root.glob(f"tests/release-*/examples/{mark.args[0]}")), root / "examples" / mark.args[0]]
        distinct = {path.read_bytes(): path for path in paths}.values()
        metafunc.parametrize("example", distinct, ids=lambda path: str(path.parent.relative_to(root)))


@pytest.fixture
def run(tmp_path):
    # Not at the top, since NumPy must not be loaded before the number of threads is set.
    import lastgood

    with lastgood.open(tmp_path / "run") as run:
        yield run


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(*command):
        jobs.append(Job(tmp_path / f"stderr-{len(jobs)}", *command))
        return jobs[-1]

    yield start
    for job in jobs:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.process.pid, signal.SIGKILL)
        job.process.wait()
        job.process.stdout.close()
