"""The mirror, against a real S3 server."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import pytest
import s3_server
from jobs import TRAINER, history
from s3_server import BUCKET, Proxy, variables

import lastgood

MIB = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not s3_server.WEED.exists():
        pytest.skip("the S3 server is not installed; run `make s3-server`")
    with s3_server.seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(autouse=True)
def proxy(server, monkeypatch, tmp_path):
    """Every client of a test goes through it, and sees none of the user's own settings."""
    proxy = Proxy(server)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    files = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials", "LASTGOOD_CACHE": "cache"}
    for name, value in (variables(proxy.endpoint) | {name: str(tmp_path / it) for name, it in files.items()}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield proxy
    proxy.shutdown()
    proxy.server_close()


@pytest.fixture
def url():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/my run"


def state(step, size=MIB):
    return {"weights": np.random.default_rng(step).integers(256, size=size, dtype=np.uint8)}


def train(run, steps, size=MIB):
    for step in steps:
        run.log(step, {"loss": 1 / step})
        run.commit(step, state(step, size))


def assert_holds(place, steps, size=MIB):
    with lastgood.open(place, readonly=True) as run:
        assert run.steps() == list(steps)
        for step in steps:
            assert np.array_equal(run.load(step)["weights"], state(step, size)["weights"])


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout if status < 2 else done.stderr


def objects(server, url):
    pages = s3_server.client(server).get_paginator("list_objects_v2")
    listed = pages.paginate(Bucket=BUCKET, Prefix=url.split("/", 3)[3] + "/").search("Contents")
    return {it["Key"]: it["Size"] for it in listed if it}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code></Error>".encode()


@pytest.mark.parametrize(
    "batches", [[7, 13], pytest.param([3, 7, 12, 13, 18, 21, 27, 30, 35, 39], marks=pytest.mark.slow)], ids=len
)
def test_a_job_that_keeps_losing_its_machine_ends_with_the_same_bits(start, tmp_path, url, batches):
    reference, committed = start(TRAINER, "calm"), 0
    for batch in batches:
        job = start(TRAINER, "run", "--mirror", url, "--wait-at", batch)
        assert job.line("resumed") == str(committed)
        job.line("waiting")
        job.kill()
        shutil.rmtree("run")
        committed = (batch - 1) // 4 * 2
    job = start(TRAINER, url)
    assert job.line("weights:") == reference.line("weights:")
    assert [line for line in job.finish() if "had another writer" not in line] == []
    assert history(url) == history("calm")
    command("verify", url)


def test_the_demo_takes_a_bucket(url):
    result = json.loads(command("demo", "--mirror", url, "--json"))
    assert result["identical"] and len(result["kills"]) == 10


def test_a_resume_downloads_only_its_checkpoint_and_only_once(proxy, url):
    size = 20 * MIB
    with lastgood.open("a", mirror=url) as run:
        train(run, [1, 2, 3], size)
    assert run.mirrored_step == 3
    for most in (1.05 * size, MIB):
        proxy.requests.clear()
        with lastgood.open("b", mirror=url) as run:
            assert run.resume(restored := state(0, size)) == 3
        assert np.array_equal(restored["weights"], state(3, size)["weights"])
        assert proxy.moved("GET") < most and proxy.moved("PUT") < MIB


def test_scalars_arrive_between_commits_with_few_requests(proxy, url):
    with lastgood.open("run", mirror=url) as run:
        run.flush(mirror=True)
        proxy.requests.clear()
        started, step = time.monotonic(), 0
        while not any(method == "PUT" and "/heads/" in path for method, path, _ in list(proxy.requests)):
            run.log(step := step + 1, {"loss": 1.0})
            run.flush()
            assert time.monotonic() < started + 60
        assert len(proxy.requests) <= 10 < step
        with lastgood.open(url, readonly=True) as reader:
            assert len(reader.scalars("loss")[0]) > 0


def test_after_a_stop_request_the_newest_checkpoint_goes_first(proxy, url):
    size, is_open, is_blocked = 200 * MIB, threading.Event(), threading.Event()

    def answer(method, path, forward):
        if method == "PUT" and "/packs/" in path:
            is_blocked.set()
            is_open.wait(60)
        return forward()

    with lastgood.open("run", mirror=url, handle_signals=True) as run:
        proxy.answer = answer
        train(run, [1], size)
        assert is_blocked.wait(60)
        os.kill(os.getpid(), signal.SIGTERM)
        assert run.stop_requested
        train(run, [2])
        assert run.mirrored_step is None
        assert "to upload" in command("show", "run")
        is_open.set()
        until(lambda: run.mirrored_step == 2)
    first_head = next(index for index, it in enumerate(proxy.requests) if it[0] == "PUT" and "/packs/" in it[1])
    later = [(path, size) for method, path, size in proxy.requests[first_head:] if method == "PUT"]
    before = later[: next(index for index, (path, _) in enumerate(later) if "/heads/" in path)]
    assert sum(size for _, size in before) < size
    with lastgood.open(url, readonly=True) as run:
        assert run.steps() == [1, 2]


def test_a_wait_shows_its_progress(proxy, url, capfd):
    def slowly(method, path, forward):
        time.sleep(3 if "/packs/" in path else 0)
        return forward()

    with lastgood.open("a", mirror=url) as run:
        proxy.answer = slowly
        train(run, [1])
    assert "uploading to the mirror, 0 B of 1.0 MiB" in capfd.readouterr().err
    with lastgood.open("b", mirror=url) as run:
        run.resume(state(0))
    assert re.search(r"downloading from the mirror, .* of 1\.0 MiB", capfd.readouterr().err)


def test_failures_that_pass_and_lost_replies_go_unnoticed(proxy, url):
    seen = set()

    def answer(method, path, forward):
        if method != "PUT" or path in seen:
            return forward()
        seen.add(path)
        if len(seen) % 2:
            forward()
            return error(500, "InternalError")
        return error(409, "ConditionalRequestConflict") if "/heads/" in path else error(503, "SlowDown")

    with lastgood.open("run", mirror=url) as run:
        proxy.answer = answer
        for step in (1, 2, 3):
            train(run, [step])
            run.flush(mirror=True)
    assert_holds(url, [1, 2, 3])


def test_a_lasting_failure_warns_and_fails_the_close_and_loses_nothing(proxy, url):
    run = lastgood.open("run", mirror=url)
    proxy.answer = lambda *_: error(403, "ExpiredToken")
    with pytest.warns(lastgood.RunWarning, match="not safe from the loss of this machine.*ExpiredToken"):
        train(run, [1])
        with pytest.raises(lastgood.UnavailableError, match="ExpiredToken"):
            run.flush(mirror=True)
        train(run, [2])
    assert "ExpiredToken" in command("show", "run")
    with pytest.raises(lastgood.UnavailableError, match="ExpiredToken"):
        run.close()
    proxy.answer = lambda method, path, forward: forward()
    command("push", "run", url)
    assert_holds(url, [1, 2])


def ignores_create_only(method, path, forward):
    reply = forward()
    return (200, {"ETag": '"0"'}, b"") if reply[0] == 412 else reply


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hush"}, "denied access.*SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "denied access.*InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader-secret"}, "that they may write it"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
        ({"AWS_PROFILE": "missing"}, "cannot find the profile missing"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "the endpoint must be a URL"),
    ],
)
def test_wrong_settings_fail_at_open_and_name_the_cause(monkeypatch, url, changes, cause):
    for name, value in changes.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(lastgood.UnavailableError, match=cause) as raised:
        lastgood.open("run", mirror=url)
    assert "hush" not in str(raised.value) and "-secret" not in str(raised.value)


def test_a_missing_bucket_or_a_server_that_overwrites_fails_at_open(proxy, url):
    with pytest.raises(lastgood.UnavailableError, match="has no bucket missing"):
        lastgood.open("run", mirror="s3://missing/run")
    assert not os.path.exists("run")
    proxy.answer = ignores_create_only
    with pytest.raises(lastgood.UnavailableError, match="ignores create-only puts"):
        lastgood.open("run", mirror=url)


def test_a_metadata_service_without_credentials_is_named(proxy, monkeypatch, url):
    proxy.answer = lambda *_: error(404, "NotFound")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    with pytest.raises(lastgood.UnavailableError, match="no credentials were found"):
        lastgood.open(url)
    assert proxy.requests and all(path.startswith("/latest/") for _, path, _ in proxy.requests)


def test_profiles_give_the_keys_and_none_is_stored(proxy, monkeypatch, tmp_path, url):
    keys = json.dumps({"Version": 1, "AccessKeyId": "writer", "SecretAccessKey": "writer-secret"})
    (tmp_path / "config").write_text(
        f"[default]\nregion=us-east-1\n[profile tool]\ncredential_process = echo '{keys}'\n"
    )
    lines = ["\ufeff# mine", "[default]", "AWS_ACCESS_KEY_ID = writer", "", "aws_secret_access_key=writer-secret"]
    (tmp_path / "credentials").write_text("\r\n".join(lines))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    for step, profile in enumerate(["", "tool"], 1):
        monkeypatch.setenv("AWS_PROFILE", profile)
        with lastgood.open("run", mirror=url) as run:
            train(run, [step])
    assert_holds(url, [1, 2])
    assert not any(b"writer-secret" in it.read_bytes() for it in (tmp_path / "run").rglob("*") if it.is_file())


def test_a_reader_follows_a_live_job_with_read_only_keys(proxy, monkeypatch, url):
    with lastgood.open("run", mirror=url) as run:
        train(run, [1, 2])
        run.flush(mirror=True)
        for arguments in [("gc", url, "--keep-last", 1), ("push", "run", url), ("place", url, "--discover")]:
            assert "a trainer" in command(*arguments, status=2)
        for name, value in variables(proxy.endpoint, "reader").items():
            monkeypatch.setenv(name, value)
        (found,) = json.loads(command("ls", url.rsplit("/", 1)[0], "--json"))["runs"]
        assert (found["path"], found["status"], found["checkpoint"]) == (url, "live", 2)
        assert "up to date" in command("show", url)
        for arguments in [("verify", url), ("diff", url, "run"), ("export", url, "w.npz"), ("pull", url, "copy")]:
            command(*arguments)
        assert np.array_equal(np.load("w.npz")["weights"], state(2)["weights"])
        follow = [sys.executable, "-m", "lastgood", "scalars", url, "loss", "--follow", "--json"]
        with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
            try:
                assert json.loads(follower.stdout.readline())["step"] == 2
                run.log(3, {"loss": float("nan")})
                run.flush(mirror=True)
                assert json.loads(follower.stdout.readline())["step"] == 3
            finally:
                follower.kill()
        assert f"lastgood fork '{url}' '{url}-from-2'" in command("replay", url, status=1)
    assert_holds("copy", [1, 2])
    assert not os.path.exists("s3:")


def test_a_fork_downloads_no_tensors_and_outlives_its_parent(server, proxy, url):
    with lastgood.open(url) as run:
        train(run, [1, 2, 3], 20 * MIB)
    proxy.requests.clear()
    command("fork", url, f"{url}-fork", "--step", 2)
    assert proxy.moved("GET") + proxy.moved("PUT") < MIB
    for key in objects(server, url):
        s3_server.client(server).delete_object(Bucket=BUCKET, Key=key)
    assert_holds(f"{url}-fork", [1, 2], 20 * MIB)
    with pytest.warns(lastgood.RunWarning, match="is kept in"), lastgood.open(url) as run:
        assert run.steps() == []


def test_gc_frees_the_bucket_of_more_objects_than_one_listing_holds(server, url):
    with lastgood.open("run", mirror=url) as run:
        train(run, [1, 2, 3])
    s3, prefix = s3_server.client(server), url.split("/", 3)[3]
    for key in [*(f"packs/{number:016x}.0" for number in range(1100)), "packs/notes.txt"]:
        s3.put_object(Bucket=BUCKET, Key=f"{prefix}/{key}", Body=b"left")
    command("gc", url, "--keep-last", 1)
    left = objects(server, url)
    assert len(left) < 8 and sum(left.values()) < 1.1 * MIB and f"{prefix}/packs/notes.txt" in left
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=BUCKET)
    assert_holds(url, [3])


def test_ranks_that_share_a_folder_survive_its_loss(proxy, tmp_path, url):
    import rank_jobs
    from test_ranks import KILLED, assert_equal, launch

    expected = [weights for _, weights in launch(2, rank_jobs.replicated, tmp_path / "calm")]
    arguments = variables(proxy.endpoint), tmp_path / "run", url
    assert launch(2, rank_jobs.mirrored, *arguments, 8) == [KILLED, KILLED]
    shutil.rmtree("run")
    steps, weights = zip(*launch(2, rank_jobs.mirrored, *arguments), strict=True)
    assert steps == (6, 6)
    assert_equal(list(weights), expected)
    command("diff", "calm", url)


def test_ranks_with_a_folder_for_each_host_survive_the_loss_of_one_and_download_once_for_each(proxy, tmp_path, url):
    import rank_jobs
    from test_ranks import KILLED, assert_equal, launch

    expected = [weights for _, weights in launch(3, rank_jobs.replicated, tmp_path / "calm")]
    arguments = variables(proxy.endpoint), tmp_path, url
    assert launch(3, rank_jobs.on_hosts, "abb", *arguments, 8) == [KILLED] * 3
    shutil.rmtree("a")
    steps, weights = zip(*launch(3, rank_jobs.on_hosts, "bcc", *arguments), strict=True)
    assert steps == (6, 6, 6)
    assert_equal(list(weights), expected)
    command("diff", "calm", url)

    with lastgood.open(f"{url} large") as run:
        train(run, [1], 40 * MIB)
    proxy.requests.clear()
    assert launch(4, rank_jobs.loads, "deee", arguments[0], tmp_path, f"{url} large") == [40 * MIB] * 4
    assert 80 * MIB < proxy.moved("GET") < 82 * MIB


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def test_the_hugging_face_trainer_takes_a_mirror_or_a_url(tmp_path, url):
    from transformers_job import After, build, digest

    calm = build(tmp_path)
    calm.train()
    with pytest.raises(PreemptedError):
        build(tmp_path, "run", callbacks=[After(5, preempt)], options={"mirror": url}).train()
    shutil.rmtree("run")
    resumed = build(tmp_path, url)
    resumed.train(resume_from_checkpoint=True)
    assert digest(resumed.model) == digest(calm.model)


def test_lightning_takes_a_mirror_or_a_url(url):
    import lightning_trainer
    from lightning.pytorch.callbacks import LambdaCallback
    from test_ranks import assert_equal

    calm, _ = lightning_trainer.train("calm")
    failure = LambdaCallback(on_train_batch_start=lambda trainer, *_: trainer.global_step == 7 and preempt())
    with pytest.raises(PreemptedError):
        lightning_trainer.train("run", failure, options={"mirror": url})
    shutil.rmtree("run")
    resumed, _ = lightning_trainer.train(url)
    assert_equal(resumed.state_dict(), calm.state_dict())
    with lastgood.open(url, readonly=True) as run:
        assert run.attempts()[-1].resumed_from >= 5


def test_xgboost_goes_on_with_the_data_sets_in_the_bucket(url):
    import xgboost_trainer
    from test_xgboost import BINARY, synthetic

    with lastgood.open("calm") as calm, lastgood.open("run", mirror=url) as run:
        synthetic(calm)
        synthetic(run)
        expected = xgboost_trainer.train(calm, BINARY)[1]
        xgboost_trainer.train(run, BINARY, 6)
    with lastgood.open(url) as run:
        assert xgboost_trainer.train(run, BINARY)[1] == expected
