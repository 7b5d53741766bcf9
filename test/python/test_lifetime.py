"""Set-up, the log, signals, closing, exit and fork."""

import copy
import gc
import logging
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from datetime import timedelta

import numpy as np
import pytest
from ranks import connect, on_threads, run_ranks

import tutti


@pytest.fixture
def pair():
    comms = connect(2)
    yield comms
    for comm in comms:
        comm.abort()
        comm.close()


@pytest.fixture
def handler():
    """Sends this process a signal in a moment, for the given handler."""
    before = signal.getsignal(signal.SIGINT)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))

    def start(function=signal.default_int_handler):
        signal.signal(signal.SIGINT, function)
        timer.start()

    yield start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


def run_program(text):
    prologue = "import os, sys, threading, time, numpy as np, tutti\nfrom ranks import connect\n"
    return subprocess.run(
        [sys.executable, "-c", prologue + textwrap.dedent(text)],
        cwd=os.path.dirname(__file__),
        capture_output=True,
        text=True,
        timeout=25,  # less than the ranks' own
    )


def eventually(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never came to pass")


def test_a_setting_beats_its_variable(monkeypatch):
    monkeypatch.setenv("TUTTI_TRANSPORT", "malformed")
    kinds = run_ranks(2, lambda comm: comm.describe()[0].kind, transport=" SHM ", graph_mixing=False, hca=None)
    assert kinds == ["shm", "shm"]


def test_timeouts():
    waiter, late = connect(2, timeout=timedelta(minutes=5))
    waiter.set_timeout(timedelta(milliseconds=100))
    with waiter, pytest.raises(tutti.Error, match=r"timed out after 0\.1 s .*rank 1"):
        waiter.barrier()
    late.abort()
    late.close()


def test_the_log_goes_to_logging(caplog):
    with caplog.at_level(logging.INFO, "tutti"):
        first, second = connect(2)
    assert any(record.levelno == logging.INFO and "tutti[1]" in record.message for record in caplog.records)
    second.abort()
    eventually(lambda: any(r.levelno == logging.ERROR and "rank 1 aborted" in r.message for r in caplog.records))
    second.close()
    with pytest.raises(tutti.Error, match="rank 1 aborted"):  # no call has raised it
        first.close()
    first.close()


def test_tutti_log_shows_without_any_set_up_of_logging():
    result = run_program("os.environ['TUTTI_LOG'] = 'info'; tutti.Communicator().close()")
    assert "tutti[0]: " in result.stderr


def test_the_cause_of_an_exit_is_not_lost():
    result = run_program("comms = connect(2, on_failure='exit'); comms[0].set_timeout(0.1); comms[0].barrier()")
    assert result.returncode == 1
    assert "timed out" in result.stderr


def test_ctrl_c_ends_set_up(handler):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        handler()
        with pytest.raises(KeyboardInterrupt) as caught:
            tutti.Communicator(1, 2, address=f"127.0.0.1:{unused.getsockname()[1]}", timeout=0)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "call",
    [
        lambda comm: comm.allreduce(np.ones(4)),
        lambda comm: comm.recv(np.ones(4), 1),
        lambda comm: comm.gather(np.ones(4), 0),
        lambda comm: comm.split(0),
    ],
)
def test_ctrl_c_ends_a_call_and_tells_the_others(pair, handler, call):
    handler()
    with pytest.raises(KeyboardInterrupt):
        call(pair[0])
    with pytest.raises(tutti.Error, match="rank 0 aborted"):
        eventually(pair[1].check)


def test_a_handler_that_returns_leaves_the_call_running(pair, handler):
    late = threading.Thread(target=pair[1].allreduce, args=[np.ones(1)])
    handler(lambda *_: late.start())
    assert pair[0].allreduce(np.ones(1)) == 2
    late.join()


def test_a_handler_may_close(pair, handler):
    handler(lambda *_: pair[0].close())
    with pytest.raises(tutti.Error, match="closed"):
        pair[0].barrier()


def test_a_call_from_a_handler_fails_rather_than_overtake(pair, handler):
    handler(lambda *_: pair[0].allreduce(np.ones(1)))
    with pytest.raises(tutti.Error, match="from a signal's handler"):
        pair[0].allreduce(np.ones(1))


def test_closing_ends_another_threads_call(pair):
    def wait():
        with pytest.raises(tutti.Error, match=r"closed|aborted"):
            pair[0].barrier()

    on_threads(lambda act: act(), [wait, lambda: (time.sleep(0.1), pair[0].close())])


def test_a_closed_communicator_says_so(pair):
    assert not pair[1].has_closed(0)
    pair[0].close()
    assert repr(pair[0]) == "<tutti.Communicator: rank 0 of 2 on host, closed>"
    for call in pair[0].barrier, pair[0].check, pair[0].synchronize, pair[0].describe:
        with pytest.raises(tutti.Error, match="the communicator is closed"):
            call()
    eventually(lambda: pair[1].has_closed(0))
    with pytest.raises(TypeError, match="copied"):
        copy.deepcopy(pair[1])


def test_an_exception_in_a_with_block_aborts(pair):
    with pytest.raises(ZeroDivisionError), pair[0]:
        raise ZeroDivisionError
    with pytest.raises(tutti.Error, match="rank 0 aborted"):
        pair[1].barrier()


def test_one_that_is_dropped_closes_and_leaves_nothing():
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    tutti.Communicator().close()
    before = descriptors()
    comms = connect(2)
    assert descriptors() > before
    with pytest.warns(ResourceWarning, match="unclosed"):
        del comms
        gc.collect()
    eventually(lambda: descriptors() <= before)


def test_import_leaves_torch_alone():
    result = run_program("""
        class Finder:
            find_spec = staticmethod(lambda name, *_: print(name) if name == "torch" else None)
        for name in [name for name in sys.modules if name.startswith("tutti")]:
            del sys.modules[name]
        sys.meta_path.insert(0, Finder)
        import tutti
        with tutti.Communicator() as comm:
            print(comm.allreduce(np.ones(1)))
    """)
    assert result.stdout == "[1.]\n"


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_exit_with_a_thread_in_a_call(ending, status):
    result = run_program(f"""
        comms = connect(2, log="off")
        threading.Thread(target=comms[0].barrier, daemon=True).start()
        time.sleep(0.1)
        {ending}
    """)
    assert result.returncode == status, result.stderr


def test_exit_with_a_thread_in_set_up():
    result = run_program("""
        def never(own):
            while True:
                time.sleep(0.0001)
        threading.Thread(target=lambda: tutti.Communicator(0, 2, allgather=never), daemon=True).start()
        time.sleep(0.2)
    """)
    assert result.returncode == 0, result.stderr


def test_a_forked_child_neither_uses_nor_harms_its_parents_communicator():
    result = run_program("""
        from ranks import on_threads
        comms = connect(2, transport="tcp", socket_ifname="lo")
        if os.fork() == 0:
            try:
                comms[0].barrier()
            except tutti.Error as error:
                print(error)
            comms[0].abort(), comms[0].close()
            print(tutti.Communicator(log="info").allreduce(np.ones(1)))
            sys.exit()
        print(os.wait()[1], on_threads(lambda comm: comm.allreduce(np.ones(1)).item(), comms))
    """)
    assert result.stdout.splitlines() == [
        "this communicator belongs to the process that this one was forked from",
        "[1.]",
        "0 [2.0, 2.0]",
    ], result.stderr
    assert result.stderr.count("the proxy runs on") == 1
