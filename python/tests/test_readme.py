"""The README's first job, as it is written there."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

README = (Path(__file__).parents[2] / "README.md").read_text()


def test_the_script_and_the_commands_after_it_run(tmp_path, monkeypatch):
    script, commands = re.search(r"```python\n(.*?)```.*?```sh\n(.*?)```", README, re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    # Threads that spin for a busy machine's cores make so small a model many times slower.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        exec(script, names := {})
    finally:
        torch.set_num_threads(threads)
    for command in (shlex.split(line, comments=True) for line in commands.splitlines()):
        if command[1] != "ui":
            subprocess.run([sys.executable, "-m", *command], check=True)
    assert safetensors.load_file("model.safetensors")["2.weight"].equal(names["model"][2].weight)
