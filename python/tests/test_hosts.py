"""Several hosts with no shared file system, under torchrun."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import s3_server

pytest.importorskip("torch")

from host_job import TIMEOUT

# The namespaces, and every process in them, end with the script.
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
# Of the model under DDP, with AdamW's two moments.
REPLICATED_BYTES = 3 * 4 * (9 * 1100 + 1101 * 1100)


def can_make_hosts():
    probe = "mount -t tmpfs tmpfs /run && ip netns add host && ip link add one type veth peer name eth0 netns host"
    try:
        return not subprocess.run([*UNSHARE, "sh", "-c", f"{probe} && ip link add hub type bridge"]).returncode
    except FileNotFoundError:
        return False


@pytest.mark.slow
@pytest.mark.timeout(1000)
def test_a_job_that_loses_hosts_and_its_bucket_ends_with_the_same_bits(tmp_path):
    if not s3_server.WEED.exists():
        pytest.skip("the S3 server is not installed; run `make s3-server`")
    if not can_make_hosts():
        pytest.skip("network namespaces cannot be made here; they need `unshare`, iproute2 and user namespaces")
    done = subprocess.run([*UNSHARE, sys.executable, Path(__file__).with_name("cluster.py"), tmp_path], timeout=900)
    assert not done.returncode, "".join(log.read_text()[-20_000:] for log in tmp_path.glob("*.log"))
    facts = json.loads((tmp_path / "facts").read_text())
    print(facts)

    assert facts["disturbed"] == facts["calm"] and len(set(facts["calm"])) == 1
    assert facts["verify"][0] == facts["diff"][0] == 0
    # A host was lost in step 8, in the commit of step 15, and in the upload of step 15 or 18.
    assert list(dict.fromkeys(facts["resumes"])) in ([0, 6, 12], [0, 6, 12, 15])
    assert facts["seconds until the other host's workers had ended"] < 2 * TIMEOUT
    assert REPLICATED_BYTES < facts["downloaded by the new host"] < 1.25 * REPLICATED_BYTES
    assert min(facts["uploaded"]) > REPLICATED_BYTES
    for seconds, mirrored, message in facts["failures"]:
        assert float(seconds) < 2 * TIMEOUT and mirrored == "18" and "on the host of rank" in message
