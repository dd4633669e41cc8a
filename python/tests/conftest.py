import contextlib
import multiprocessing
import os
import signal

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
