"""`handle_signals` beside the program's own handlers."""

import os
import signal
import subprocess
import sys
import threading

import pytest

import lastgood


@pytest.fixture(params=[signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name)
def number(request):
    before = signal.getsignal(request.param)
    yield request.param
    signal.signal(request.param, before)


def test_the_programs_handler_runs_once_after_the_flags_are_set(tmp_path, number):
    seen = []

    def handler(got, frame):
        seen.append((got, frame is not None, second.stop_requested))

    signal.signal(number, handler)
    with lastgood.open(tmp_path / "second", handle_signals=True) as second:
        with lastgood.open(tmp_path / "first", handle_signals=True) as first:
            signal.raise_signal(number)
            assert first.stop_requested and seen == [(number, True, True)]
        signal.raise_signal(number)
        assert len(seen) == 2 and signal.getsignal(number) is not handler
    assert signal.getsignal(number) is handler


def test_a_handler_that_raises_leaves_the_flag_set(tmp_path, number):
    signal.signal(number, lambda *_: sys.exit(3))
    with lastgood.open(tmp_path, handle_signals=True) as run:
        with pytest.raises(SystemExit):
            signal.raise_signal(number)
        assert run.stop_requested


def test_an_ignored_signal_sets_the_flag(tmp_path, number):
    signal.signal(number, signal.SIG_IGN)
    with lastgood.open(tmp_path, handle_signals=True) as run:
        signal.raise_signal(number)
        assert run.stop_requested
    assert signal.getsignal(number) == signal.SIG_IGN


@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_later_handler_may_call_ours_while_runs_open_and_close(tmp_path, number, has_earlier):
    seen = []

    def later(*arguments):
        seen.append("later")
        ours(*arguments)

    signal.signal(number, (lambda *_: seen.append("earlier")) if has_earlier else signal.SIG_DFL)
    with lastgood.open(tmp_path / "first", handle_signals=True) as first:
        ours = signal.signal(number, later)
        signal.raise_signal(number)
        assert first.stop_requested
        with lastgood.open(tmp_path / "second", handle_signals=True) as second:
            signal.raise_signal(number)
            assert second.stop_requested
    assert signal.getsignal(number) is later
    signal.raise_signal(number)
    assert seen == (["later", "earlier"] if has_earlier else ["later"]) * 3


def test_a_run_closed_on_another_thread_leaves_the_signal_to_the_old_handler(tmp_path, number):
    seen = []
    signal.signal(number, lambda got, _: seen.append(got))
    closer = threading.Thread(target=lastgood.open(tmp_path, handle_signals=True).close)
    closer.start()
    closer.join()
    signal.raise_signal(number)
    assert seen == [number]


SCRIPT = """import os, signal, sys, threading, lastgood
number, case = int(sys.argv[2]), sys.argv[3]
if case == "child with a handler":
    signal.signal(number, lambda *_: os._exit(7))
run = lastgood.open(sys.argv[1], handle_signals=True)
if case == "closed on a thread":
    closer = threading.Thread(target=run.close)
    closer.start()
    closer.join()
    signal.raise_signal(number)
elif child := os.fork():
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), run.stop_requested)
else:
    signal.raise_signal(number)
    os._exit(0)
"""


def outcome(path, number, case):
    command = [sys.executable, "-c", SCRIPT, os.fspath(path), str(int(number)), case]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60)
    return done.returncode, done.stdout.strip()


def test_a_forked_child_runs_the_programs_handler_or_ends_on_sigterm(tmp_path, number):
    assert outcome(tmp_path, number, "child with a handler") == (0, "7 False")
    assert outcome(tmp_path, number, "child") == (0, "-15 False" if number == signal.SIGTERM else "0 False")


def test_a_signal_ends_the_process_once_no_run_reads_it(tmp_path, number):
    assert outcome(tmp_path, number, "closed on a thread") == (-number, "")
