"""Jobs that were killed under an earlier release go on under this one, as they would have under that."""

import json
import shutil

import pytest
import upgrade_jobs
from test_format import FIXTURES
from test_ranks import command, launch
from upgrade_jobs import contents

import lastgood


@pytest.fixture(params=sorted(FIXTURES.glob("format-*/jobs")), ids=lambda path: path.parent.name)
def jobs(request, tmp_path):
    jobs = shutil.copytree(request.param, tmp_path / "jobs")
    # A checkout has lost the hard links between the fork and its parent.
    for pack in (jobs / "fork" / "packs").iterdir():
        if (shared := jobs / "one" / "packs" / pack.name).exists():
            pack.unlink()
            pack.hardlink_to(shared)
    return jobs


def expected(jobs, name):
    return json.loads((jobs / "expected.json").read_text())[name]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["one", "fork", "two"])
def test_a_job_is_read_unchanged_and_then_ends_as_an_undisturbed_one(jobs, name):
    path, wanted = jobs / name, expected(jobs, name)
    before = files(path)
    assert (contents(path), command("verify", path)[0]) == (wanted["left"], 0)
    assert files(path) == before

    assert set(launch(len(wanted["left"]), upgrade_jobs.train, path)) == {None}
    assert (contents(path), command("verify", path)[0]) == (wanted["finished"], 0)
    assert all(pack.read_bytes() == before.get(pack, pack.read_bytes()) for pack in path.glob("packs/*"))
    with lastgood.open(path, readonly=True) as run:
        assert run.attempts()[-1].difference is None
        if name != "fork":
            assert run.attempts()[-1].repeated >= 6
            assert run.scalars("draw", attempt=1)[0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["one", "two"])
@pytest.mark.parametrize("migrated", [False, True])
def test_a_fork_of_a_job_ends_as_the_job_would_have(jobs, name, migrated):
    wanted = expected(jobs, name)
    assert not migrated or command("migrate", jobs / name)[0] == 0
    with lastgood.open(jobs / name, readonly=True) as run:
        fork = run.fork(jobs / "new", 3)
    shutil.rmtree(jobs / name)
    assert set(launch(len(wanted["left"]), upgrade_jobs.train, fork)) == {None}
    assert (contents(fork), command("verify", fork)[0]) == (wanted["finished"], 0)


@pytest.mark.parametrize("name", ["one", "two"])
@pytest.mark.parametrize("migrated", [False, True])
def test_a_job_with_a_damaged_header_is_repaired_whole(jobs, name, migrated):
    path = jobs / name
    assert not migrated or command("migrate", path)[0] == 0
    with (path / "journal").open("r+b") as journal:
        journal.write(b"damaged!")
    assert [command(verb, path)[0] == 0 for verb in ("verify", "repair", "verify")] == [False, True, True]
    assert contents(path) == expected(jobs, name)["left"]


def test_a_fork_is_untouched_when_its_parent_is_migrated_and_emptied(jobs):
    fork = jobs / "fork"
    before = files(fork)
    assert any(pack.stat().st_nlink == 2 for pack in fork.glob("packs/*"))
    launch(1, upgrade_jobs.train, jobs / "one")
    assert command("gc", jobs / "one", "--keep-last", 1, "--abandoned", "--values")[0] == 0
    assert files(fork) == before
    assert (contents(fork), command("verify", fork)[0]) == (expected(jobs, "fork")["left"], 0)
