"""The mirror, against Azurite, Microsoft's emulator of Azure Storage. `make test-azure` installs it."""

import base64
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from jobs import TRAINER, history
from s3_server import free_ports

import lastgood

AZURITE = Path(__file__).parents[2] / ".venv/azure/node_modules/.bin/azurite-blob"
KEY = base64.b64encode(b"a key for these tests").decode()
blob = pytest.importorskip("azure.storage.blob", reason="run `make test-azure`")


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    (port,) = free_ports(1)
    flags = f"--blobHost 127.0.0.1 --blobPort {port} --disableTelemetry --skipApiVersionCheck --silent".split()
    with subprocess.Popen(
        [AZURITE, *flags],
        cwd=tmp_path_factory.mktemp("azure"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"account:{KEY}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            assert any("successfully listens" in line for line in server.stdout)
            string = f"AccountName=account;AccountKey={KEY};BlobEndpoint=http://127.0.0.1:{port}/account"
            blob.BlobServiceClient.from_connection_string(string).create_container("runs")
            yield string
        finally:
            server.kill()


@pytest.fixture
def url(connection, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
    monkeypatch.setenv("LASTGOOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return f"az://runs/{uuid.uuid4().hex}/my run"


def test_a_job_that_loses_its_machine_ends_with_the_same_bits(start, url):
    reference = start(TRAINER, "calm")
    for batch in [7, 18]:
        job = start(TRAINER, "run", "--mirror", url, "--wait-at", batch)
        job.line("waiting")
        job.kill()
        shutil.rmtree("run")
    job = start(TRAINER, url)
    assert job.line("resumed") == "8"
    assert job.line("weights:") == reference.line("weights:")
    job.finish()
    assert history(url) == history("calm")


def test_retention_frees_the_container_and_a_fork_outlives_its_parent(connection, url):
    container = blob.ContainerClient.from_connection_string(connection, "runs")
    with lastgood.open("run", mirror=url, keep_last=1) as run:
        for step in (1, 2, 3):
            run.commit(step, state := {"weights": np.random.default_rng(step).random(5 << 19)})
            run.flush(mirror=True)
    stored = list(container.list_blobs(url.split("/", 3)[3] + "/"))
    assert 20 << 20 < sum(it.size for it in stored) < 21 << 20
    subprocess.run([sys.executable, "-m", "lastgood", "fork", url, f"{url} 2"], check=True)
    for it in stored:
        container.delete_blob(it.name)
    with lastgood.open(f"{url} 2", readonly=True) as fork:
        assert np.array_equal(fork.load(3)["weights"], state["weights"])


def test_the_newest_writer_wins(url):
    old = lastgood.open("old", mirror=url)
    old.commit(1, {"writer": "old"})
    old.flush(mirror=True)
    script = f"import lastgood\nwith lastgood.open({url!r}) as run: run.commit(2, {{'writer': 'new'}})"
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(lastgood.Error, match="another"), old:
        old.commit(2, {"writer": "old"})
        old.flush(mirror=True)
    with lastgood.open(url, readonly=True) as run:
        assert run.load(2)["writer"] == "new"


def test_a_wrong_key_or_container_fails_at_open(connection, url, monkeypatch):
    with pytest.raises(lastgood.Error, match="has no bucket absent"):
        lastgood.open("az://absent/run")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection.replace(KEY, "d3Jvbmc="))
    with pytest.raises(lastgood.Error, match="credentials"):
        lastgood.open(url)
