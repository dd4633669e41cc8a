"""The run's handle: opening, logging, signals, sessions, counters and forks."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import lastgood


def script(source, *args):
    command = [sys.executable, "-c", "import sys, lastgood, numpy as np\n" + textwrap.dedent(source), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def show(path):
    command = [sys.executable, "-m", "lastgood", "show", str(path), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_numpy_users_never_import_torch(tmp_path):
    source = """
        with lastgood.open(sys.argv[1]) as run:
            run.commit(1, {"w": np.ones(3)})
            run.resume({"w": np.zeros(3)})
            print(run.load()["w"].sum(), "torch" in sys.modules)
    """
    assert script(source, tmp_path).stdout == "3.0 False\n"


def test_a_normal_exit_waits_for_the_commit_and_an_exception_marks_a_crash(tmp_path):
    source = "run = lastgood.open(sys.argv[1]); run.commit_async(7, {'w': np.arange(5_000_000)})"
    assert script(source, tmp_path / "a").returncode == 0
    assert script(source + "; 1 / 0", tmp_path / "b").returncode == 1
    shown = [show(tmp_path / name) for name in "ab"]
    assert [(run["status"], run["checkpoint"]) for run in shown] == [("finished", 7), ("crashed", 7)]
    assert shown[0]["checkpoints"][0]["host_memory_bytes"] > 40_000_000


def test_a_hundred_asynchronous_commits_hold_one_copy(tmp_path):
    source = """
        peak = lambda: int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024
        w = np.random.default_rng(0).random(8 << 20)
        with lastgood.open(sys.argv[1]) as run:
            before = peak()
            for step in range(1, 101):
                w[0] = step
                run.commit_async(step, {"w": w})
            print(peak() - before)
            assert [run.load(step)["w"][0] for step in (1, 50, 100)] == [1, 50, 100]
    """
    result = script(source, tmp_path)
    assert result.returncode == 0, result.stderr
    # One copy of 64 MiB, the write buffers and sled, and not a second copy.
    assert float(result.stdout) < 2 * 64


def test_ctrl_c_ends_a_wait_and_other_threads_run_during_a_commit(tmp_path, request):
    # A job that a shell starts in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    entered, release = threading.Event(), threading.Event()

    def stall(offset, region):
        entered.set()
        release.wait(60)

    with lastgood.open(tmp_path) as run:
        stalled = [("w", "uint8", [8], (stall, 8), None)]
        committer = threading.Thread(target=run._native.commit, args=(1, stalled, [], [], 0, False))
        committer.start()
        assert entered.wait(30)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            run.commit(2, {})
        release.set()
        committer.join()
        assert run.steps() == [1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_sets_the_flag_until_the_run_closes(tmp_path, number):
    before = signal.getsignal(number)
    with lastgood.open(tmp_path, handle_signals=True) as run:
        assert not run.stop_requested
        signal.raise_signal(number)
        assert run.stop_requested
    assert signal.getsignal(number) == before


def test_opening_again_closes_the_old_writer_and_another_process_is_refused(tmp_path):
    old = lastgood.open(tmp_path)
    old.commit_async(1, {"n": 1})
    with lastgood.open(tmp_path) as run:
        assert run.steps() == [1]
        with pytest.raises(lastgood.ClosedError):
            old.log(2, {"loss": 1.0})
        refused = script("lastgood.open(sys.argv[1])", tmp_path).stderr
        assert "LockedError" in refused and f"process {os.getpid()}" in refused


def test_a_changed_config_is_named(tmp_path):
    lastgood.open(tmp_path, config={"lr": 0.1, "seed": 1}).close()
    lastgood.open(tmp_path, config={"seed": 1, "lr": 0.1}).close()
    with pytest.warns(lastgood.RunWarning, match=r"lr: 0.1 -> 0.2$") as caught:
        run = lastgood.open(tmp_path, config={"lr": 0.2, "seed": 1})
    assert caught[0].filename == __file__
    assert [attempt.config["lr"] for attempt in run.attempts()] == [0.1, 0.2]
    run.close()


def test_log_takes_any_single_number_and_refuses_the_rest_whole(tmp_path):
    with lastgood.open(tmp_path) as run:
        run.log(np.int64(1), {"a": 1, "b": np.float32(0.5), "c": np.ones(1), "d": True})
        for step, values in [(2, {"a": 1.0, "b": None}), (2, {"a": np.ones(2)}), (-1, {"a": 1.0}), (1.5, {"a": 1.0})]:
            with pytest.raises(lastgood.UsageError):
                run.log(step, values)
        with pytest.raises(lastgood.UsageError, match="strings"):
            run.log(2, {"a": 1.0, 3: 1.0})
        assert [run.scalars(name)[1].tolist() for name in run.scalar_names()] == [[1], [0.5], [1], [1]]
        with pytest.raises(lastgood.NotFoundError, match="a, b, c, d") as caught:
            run.scalars("loss")
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_session_keeps_the_committed_state_while_training_goes_on(tmp_path):
    w = np.ones(4)
    with lastgood.open(tmp_path) as run:
        run.commit_async(1, {"model": {"w": w}})
        session = run.sessions.start()
        w += 1
        run.commit(2, {"model": {"w": w}})
        assert session.get("model/w").tolist() == [1] * 4
        assert session.state_dict("model")["w"].tolist() == [1] * 4
        assert run.sessions.base.get("model/w").tolist() == [2] * 4
        session.put((4, 1), np.int16([3]), name="x")
        session.store(1, "m", np.float32([7]))
        snapshot = session.snapshot()
        run.commit(3, {})
    with lastgood.open(tmp_path) as run:
        with run.sessions.resume(session.id) as again:
            assert (again.get("x").dtype, again.extract(1, "m").tolist(), again.extract(2, "m")) == ("int16", [7], None)
        assert run.sessions.live() == []
        assert run.sessions.snapshot(snapshot).get((4, 1)).tolist() == [3]


def test_counters_refuse_past_the_limit_and_return_with_the_checkpoint(tmp_path):
    with lastgood.open(tmp_path) as run:
        run.counters.set_limit(0, 100)
        run.counters.reserve(0, "device", 60)
        run.commit(1, {})
        with pytest.raises(lastgood.MemoryLimitError, match="device 0"):
            run.counters.reserve(0, "device", 41)
        run.counters.reserve(0, "device", 40)
        run.resume({})
        assert run.counters.usage(0) == lastgood.Usage(used_bytes=60, peak_bytes=100, limit_bytes=100)


def test_a_forked_child_cannot_disturb_the_run(tmp_path):
    source = """
        import os
        with lastgood.open(sys.argv[1]) as run:
            run.commit_async(1, {"w": np.arange(1 << 20)})
            if os.fork() == 0:
                try:
                    run.log(2, {"loss": 1.0})
                except lastgood.ClosedError:
                    sys.exit(3)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            run.commit(2, {"w": np.arange(1 << 20)})
            print(run.steps(), run.scalar_names())
    """
    assert script(source, tmp_path).stdout == "3\n[1, 2] []\n"


def test_forked_workers_write_and_read_runs_of_their_own(tmp_path):
    source = """
        import multiprocessing
        def work(name):
            with lastgood.open(f"{sys.argv[1]}/{name}", keep_last=1) as run:
                state = {"w": np.zeros(5000)}
                for step in range(run.resume(state) + 1, run.resume(state) + 3):
                    state["w"] += 1
                    run.log(step, {"loss": step})
                    run.commit_async(step, state).wait()
            with lastgood.open(f"{sys.argv[1]}/{name}", readonly=True) as run:
                return run.load()["w"][0].item(), len(run.scalars("loss")[0])
        with lastgood.open(f"{sys.argv[1]}/parent"):
            work("a")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                print(pool.map(work, "ab"))
        print(work("a"), work("b"))
    """
    assert script(source, tmp_path).stdout == "[(4.0, 4), (2.0, 2)]\n(6.0, 6) (4.0, 4)\n"


def test_the_command_runs_the_demo_from_the_package(tmp_path):
    demo = subprocess.run([sys.executable, "-m", "lastgood", "demo", tmp_path / "run"], capture_output=True, text=True)
    assert (demo.returncode, "Identical after" in demo.stdout) == (0, True)


def test_compress_shrinks_floats_and_keeps_their_bits(tmp_path):
    w = np.random.default_rng(0).standard_normal(1 << 20, dtype=np.float32)
    with lastgood.open(tmp_path, compress=True) as run:
        run.commit(1, {"w": w})
    assert sum(pack.stat().st_size for pack in (tmp_path / "packs").iterdir()) < 0.85 * w.nbytes
    with lastgood.open(tmp_path, readonly=True) as run:
        assert run.load()["w"].tobytes() == w.tobytes()


@pytest.mark.parametrize("during", ["commit", "resume"])
def test_a_signal_handler_can_read_and_its_writes_are_refused_at_once(tmp_path, during):
    source = """
        import signal
        def handler(*_):
            print(run.steps(), run.load()["n"])
            for write in (lambda: run.commit(9, {}), run.close):
                try:
                    write()
                except lastgood.UsageError as error:
                    print("handle_signals" in str(error))
        class Signalling:
            def state_dict(self):
                return {}
            def load_state_dict(self, _):
                signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, handler)
        with lastgood.open(sys.argv[1]) as run:
            run.commit(1, {"n": 5, "object": Signalling()})
            if sys.argv[2] == "resume":
                run.resume({"n": 0, "object": Signalling()})
            else:
                fetch = lambda offset, region: signal.raise_signal(signal.SIGTERM)
                run._native.commit(1, [("w", "uint8", [8], (fetch, 8), None)], [], [], 0, False)
            run.commit(2, {})
            print(run.steps())
    """
    result = script(source, tmp_path, during)
    assert result.stdout == "[1] 5\nTrue\nTrue\n[1, 2]\n", result.stderr


@pytest.mark.parametrize("ending", ["1 / 0", "import os; os.kill(os.getpid(), 9)"])
def test_a_trainer_that_ends_before_its_first_write_has_crashed(tmp_path, ending):
    assert script(f"run = lastgood.open(sys.argv[1]); {ending}", tmp_path).returncode != 0
    assert show(tmp_path)["status"] == "crashed"


def test_a_notebook_cell_can_delete_its_run_and_open_it_again(tmp_path):
    for step in range(1, 5):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        run = lastgood.open(tmp_path / "run")
        run.commit(step, {"w": np.ones(5000)})
        assert run.steps() == [step]
    (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(lastgood.ClosedError, match="moved or deleted"):
        run.close()


def test_copying_the_folder_keeps_the_lock(tmp_path):
    with lastgood.open(tmp_path / "run") as run:
        run.commit(1, {})
        shutil.copytree(run.path, tmp_path / "copy")
        refused = script("lastgood.open(sys.argv[1])", run.path).stderr
        assert "LockedError" in refused and f"process {os.getpid()}" in refused
        assert show(run.path)["status"] == "live"
        run.commit(2, {})


def test_a_forked_child_that_outlives_its_killed_parent_holds_no_lock(tmp_path):
    source = """
        import os, lastgood
        run = lastgood.open(sys.argv[1])
        if os.fork() == 0:
            print("forked", flush=True)
            sys.stdin.read()
            os._exit(0)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", "import sys\n" + textwrap.dedent(source), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"forked\n"
        parent.kill()
        parent.wait()
        lastgood.open(tmp_path).close()


def test_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lastgood.open("run") as run:
        run.commit(1, {})
        for call in (lastgood.open, run.fork):
            with pytest.raises(lastgood.UsageError, match="URL"):
                call("memory://bucket/x")
    assert os.listdir() == ["run"]


def test_no_step_reads_back_as_another(tmp_path):
    (tmp_path / "late.csv").write_text(f"step,loss\n{2**64 - 1},1\n")
    with lastgood.open(tmp_path / "run") as run:
        with pytest.raises(lastgood.UsageError, match="a step must be"):
            run.log(2**64 - 1, {"loss": 1.0})
        with pytest.raises(lastgood.UsageError, match="name"):
            run.scalars(3)
        run.import_file(tmp_path / "late.csv")
        assert run.scalars("loss")[0].tolist() == [2**64 - 1]


def test_a_tensor_without_memory_is_refused(tmp_path):
    with lastgood.open(tmp_path) as run:
        run.commit(1, {"w": np.ones(1)})
        tensor = dict(run._native.load(1, None).tensors())["w"]
        for region in [(0, 8), (2**64 - 4, 8)]:
            with pytest.raises(lastgood.UsageError, match="has no memory"):
                tensor.read_range(0, region)
