"""What a run records of its machine and its process."""

import os
import shlex
import subprocess
import sys

import pytest

import lastgood
from lastgood._machine.environment import masked

JOB = """
import sys, lastgood
with lastgood.open(sys.argv[1]) as run:
    for step in range(run.resume({}) + 1, 3):
        run.log(step, {"loss": step * FACTOR})
        if step == 1:
            run.commit(step, {})
"""

# It stands in for the driver's library, with the calls and the layouts of NVML's header.
NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = (void *)0x123456789a; return 0; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned *use) { use[0] = 75; return device != (void *)0x123456789a; }
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *memory) { memory[2] = 3ull << 30; return 0; }
"""


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--token s3cr3t --max-tokens 5 --tokenizer gpt2", "--token *** --max-tokens 5 --tokenizer gpt2"),
        ("--hf_token=s3cr3t wandb.api_key=s3cr3t --monkey=1", "--hf_token=*** wandb.api_key=*** --monkey=1"),
        ("--PASSWORD -s3cr3t --use-auth --lr 1", "--PASSWORD *** --use-auth --lr 1"),
        (
            "--data=https://me:s3cr3t@host/a?X-Amz-Signature=s3cr3t&b=1",
            "--data=https://***@host/a?X-Amz-Signature=***&b=1",
        ),
        ("hf_abcdefghijKLMNOP1234 hf_trainer_with_a_long_name.py", "*** hf_trainer_with_a_long_name.py"),
        (
            """--json '{"secret": "s3cr3t"}' --other from-the-environment""",
            """--json '{"secret": "***"}' --other ***""",
        ),
    ],
)
def test_secrets_in_a_command_are_masked(monkeypatch, given, expected):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "from-the-environment")
    assert shlex.split(masked(shlex.split(given))) == shlex.split(expected)


def test_a_resume_that_does_not_repeat_says_what_has_changed(tmp_path):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    def train(factor):
        (tmp_path / "job.py").write_text(JOB.replace("FACTOR", factor))
        if factor == "1":
            for arguments in ["init"], ["add", "job.py"], ["commit", "-m", "first"]:
                git(*arguments)
        command = [sys.executable, tmp_path / "job.py", tmp_path / "run", "--token", "s3cr3t"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stderr

    train("1")
    assert "these have changed: git.dirty: false -> true. " in train("2")
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        first = run.attempts()[0].environment
    assert first["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False} and first["host"] == os.uname().nodename
    assert first["command"].endswith("--token '***'") and first["packages"]["lastgood"] == lastgood.__version__
    assert b"s3cr3t" not in (tmp_path / "run" / "journal").read_bytes()


def test_the_load_is_sampled_apart_from_the_scalars(tmp_path):
    subprocess.run(["cc", "-shared", "-xc", "-o", tmp_path / "libnvidia-ml.so.1", "-"], input=NVML.encode(), check=True)
    script = """import sys, time, lastgood
with lastgood.open(sys.argv[1]) as run:
    run.log(7, {"loss": 1.0})
    while not run.machine():
        time.sleep(0.05)"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "run"], env=environment, check=True)
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        load = {name: (*steps, *values) for name, (steps, values) in run.machine().items()}
        assert run.scalar_names() == ["loss"]
    assert (load.pop("gpu 0 percent"), load.pop("gpu 0 memory GiB")) == ((7, 75), (7, 3))
    assert load.keys() == {"cpu percent", "memory percent", "process memory GiB", "disk free GiB"}
    assert 0 < load["memory percent"][1] < 100 and 0 < load["process memory GiB"][1] < 1
