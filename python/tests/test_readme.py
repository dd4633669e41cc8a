"""The README's first job, as it is written there and as it was in the second release."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

ROOT = Path(__file__).parents[2]
CURRENT = re.search(r"```python\n(.*?)```.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL).groups()
RELEASED = tuple((ROOT / "tests/release-2" / name).read_text() for name in ("readme.py", "readme.sh"))


@pytest.mark.parametrize(("script", "commands"), sorted({CURRENT, RELEASED}), ids=lambda _: "")
def test_the_script_and_the_commands_after_it_run(tmp_path, monkeypatch, script, commands):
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
