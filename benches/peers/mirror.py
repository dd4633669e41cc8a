"""The way to a bucket and back, beside the usual ways, against one real S3 server."""

import importlib
import multiprocessing
import os
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import numpy as np
import safetensors.torch
import torch
from boto3.s3.transfer import TransferConfig
from checkpoints import digest, live_tensors, trained
from measure import interleave, remove, report, seconds
from relay import delayed
from s3torchconnector import S3Checkpoint, S3ClientConfig

import lastgood

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests"))
s3_server = importlib.import_module("s3_server")
BUCKET = s3_server.BUCKET
TRANSFER = TransferConfig(multipart_chunksize=16 << 20, max_concurrency=10)


class Bucket:
    """It holds the last thing that each writer wrote."""

    def __init__(self, endpoint: str) -> None:
        os.environ.update(s3_server.variables(endpoint))
        self.endpoint, self.client = endpoint, s3_server.client(endpoint, signature_version="s3v4")
        config = S3ClientConfig(force_path_style=True)
        self.connector = S3Checkpoint("us-east-1", endpoint=endpoint, s3client_config=config)
        self.keys: dict[str, str] = {}

    def fresh(self, writer: str) -> str:
        for found in self.client.list_objects_v2(Bucket=BUCKET, Prefix=writer).get("Contents", []):
            self.client.delete_object(Bucket=BUCKET, Key=found["Key"])
        self.keys[writer] = f"{writer}/{uuid.uuid4().hex}"
        return self.url(writer)

    def url(self, writer: str) -> str:
        return f"s3://{BUCKET}/{self.keys[writer]}"


def run(folder: Path, rounds: int) -> None:
    (folder / "server").mkdir()
    with s3_server.seaweedfs(folder / "server") as endpoint:
        bucket, state, local = Bucket(endpoint), trained(), folder / "local"
        uploads(bucket, local, rounds, state)
        downloads(bucket, local, rounds, state)
        pauses(bucket, local, rounds, state)
        del state
        memory(bucket, local)


def uploads(bucket: Bucket, local: Path, rounds: int, state: dict[str, Any]) -> None:
    tensors = live_tensors(state)

    def ours(url: str) -> float:
        with lastgood.open(local, mirror=url) as run:
            return seconds(lambda: run.commit(1, state)) + seconds(lambda: run.flush(mirror=True))

    def boto3(_: str) -> float:
        saving = seconds(lambda: safetensors.torch.save_file(tensors, local))
        return saving + seconds(lambda: bucket.client.upload_file(local, BUCKET, bucket.keys["boto3"], Config=TRANSFER))

    def stream(url: str) -> None:
        with bucket.connector.writer(url) as writer:
            torch.save(tensors, writer)

    def trial(name: str, write: Callable[[str], float]) -> Callable[[], float]:
        def timed() -> float:
            url = bucket.fresh(name)
            remove(local)
            return write(url)

        return timed

    def bare(_: str) -> float:
        """Send one ready buffer over and over, unsigned: the least that the server needs for so many bytes."""
        block, total = os.urandom(16 << 20), sum(tensor.nbytes for tensor in tensors.values())
        keys = [{"Bucket": BUCKET, "Key": f"{bucket.keys['bare']}/{n}"} for n in range(total // len(block))]
        urls = [bucket.client.generate_presigned_url("put_object", key) for key in keys]
        with ThreadPoolExecutor(8) as pool:
            return seconds(lambda: list(pool.map(urlopen, (Request(url, block, method="PUT") for url in urls))))

    writers = {"ours": ours, "boto3": boto3, "s3torchconnector": lambda url: seconds(lambda: stream(url)), "bare": bare}
    times = interleave({name: trial(name, write) for name, write in writers.items()}, rounds)
    took, least = times.pop("ours"), times.pop("bare")
    report("from a commit's start until it is mirrored", took, times, 0.8)
    report("the same, against the server alone", took, {"bare puts": least}, None)


def downloads(bucket: Bucket, local: Path, rounds: int, state: dict[str, Any]) -> None:
    expected = digest(live_tensors(state))

    def ours(endpoint: str) -> float:
        os.environ["AWS_ENDPOINT_URL"], opened = endpoint, []
        took = seconds(lambda: opened.append(lastgood.open(local, mirror=bucket.url("ours"))))
        os.environ["AWS_ENDPOINT_URL"] = bucket.endpoint
        with opened[0] as run:
            return took + seconds(lambda: run.resume(state))

    def restore(tensors: dict[str, torch.Tensor]) -> None:
        for name, live in live_tensors(state).items():
            live.copy_(tensors[name])

    def boto3() -> None:
        bucket.client.download_file(BUCKET, bucket.keys["boto3"], str(local), Config=TRANSFER)
        restore(safetensors.torch.load_file(local))

    def stream() -> None:
        with bucket.connector.reader(bucket.url("s3torchconnector")) as reader:
            restore(torch.load(reader, weights_only=True))

    def trial(read: Callable[[], float]) -> Callable[[], float]:
        def timed() -> float:
            for tensor in live_tensors(state).values():
                tensor.zero_()
            remove(local)
            took = read()
            assert digest(live_tensors(state)) == expected
            return took

        return timed

    with delayed(bucket.endpoint, 0) as near, delayed(bucket.endpoint, 0.05) as far:
        readers = {
            "ours": lambda: ours(bucket.endpoint),
            "boto3": lambda: seconds(boto3),
            "s3torchconnector": lambda: seconds(stream),
            "near": lambda: ours(near),
            "far": lambda: ours(far),
        }
        times = interleave({name: trial(read) for name, read in readers.items()}, rounds)
    late, soon = times.pop("far"), times.pop("near")
    report("open and resume on an empty disk", times.pop("ours"), times, 0.8)
    report("the same with 50 ms added to each request", late, {"the same relay without delay": soon}, 1.5)


def pauses(bucket: Bucket, local: Path, rounds: int, state: dict[str, Any]) -> None:
    """The first commit allocates the buffer, and is not counted. Every tensor changes between commits."""
    remove(local)
    with lastgood.open(local / "a", mirror=bucket.fresh("ours"), keep_last=1) as mirrored:
        plain = lastgood.open(local / "b", keep_last=1)

        def pause(run: lastgood.Run) -> float:
            for tensor in live_tensors(state).values():
                tensor.add_(1e-3)
            step, pending = max(run.steps(), default=0) + 1, []
            took = seconds(lambda: pending.append(run.commit_async(step, state)))
            pending[0].wait()
            run.flush(mirror=run is mirrored)
            return took

        trials = {"with": lambda: pause(mirrored), "no mirror": lambda: pause(plain)}
        interleave(trials, 1)
        times = interleave(trials, 2 * rounds)
        plain.close()
    report("loop blocked by commit_async, with a mirror", times.pop("with"), times, None)


def memory(bucket: Bucket, local: Path) -> None:
    for writer in ("boto3", "s3torchconnector", "bare"):
        bucket.fresh(writer)
    url = bucket.fresh("ours")
    for work, resumes in [("commit and mirror", False), ("resume on an empty disk", True)]:
        remove(local)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            extra = pool.apply(extra_memory, (local, url, resumes))
        report(f"extra memory at 10 GB, to {work}", extra, {"the limit": 256}, 1, "MiB")


def extra_memory(local: Path, url: str, resumes: bool) -> float:
    def mebibytes(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024

    count = 12_500_000
    state = {f"w{n}": np.arange(n * count, (n + 1) * count) * (not resumes) for n in range(100)}
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS:")
    with lastgood.open(local, mirror=url) as run:
        _ = run.resume(state) if resumes else run.commit(1, state)
    extra = mebibytes("VmHWM:") - before
    assert all(array[-1] == (n + 1) * count - 1 for n, array in enumerate(state.values()))
    return extra
