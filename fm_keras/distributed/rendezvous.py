"""Waits for the other workers to start. TensorFlow would too, but in silence, and deaf to every signal."""

import faulthandler
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from fm_keras.core.errors import InputError, check_number
from fm_keras.core.warnings import warn

TIMEOUT_VARIABLE = "FM_KERAS_WORKER_TIMEOUT"
DEFAULT_TIMEOUT = 600  # seconds
SECONDS_BETWEEN_TRIES = 0.5
LEAST_SECONDS_TO_CONNECT = 60  # TensorFlow gets this long, however short the wait for the others was
STDERR = 2


@contextmanager
def rendezvous(own: str, others: Sequence[str]) -> Iterator[None]:
    """Wait until the other addresses answer. The body then has TensorFlow connect to them."""
    seconds = _timeout()
    _wait(own, others, seconds)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Should a worker vanish just now, TensorFlow would block all Python code. This timer needs none.
    faulthandler.dump_traceback_later(max(seconds, LEAST_SECONDS_TO_CONNECT), exit=True, file=STDERR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # TensorFlow has taken it over, and would ignore it


def _wait(own: str, others: Sequence[str], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with _listen(own) as listener:
        if absent := _absent(others):
            warn(
                f"This worker, {own}, waits up to {seconds:g} seconds for {absent}. "
                "Its port is open on every interface, to anyone who can reach it: use a private network."
            )
        while absent:
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"Gave up after {seconds:g} seconds of waiting for {absent}. Start the same command on "
                    f"every machine in TF_CONFIG, or allow more seconds with {TIMEOUT_VARIABLE}."
                )
            time.sleep(SECONDS_BETWEEN_TRIES)
            with suppress(BlockingIOError, ConnectionError):
                while True:  # or the others' tries would fill the queue
                    listener.accept()[0].close()
            absent = _absent(others)


def _listen(address: str) -> socket.socket:
    """Hold the port as TensorFlow will, so that the others can see that this worker has started."""
    _, port = _host_and_port(address)
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server(("", port), family=family, dualstack_ipv6=has_ipv6)
    except OSError as error:
        raise OSError(f"This worker cannot open its port, {address}. Is another running? ({error})") from None
    listener.setblocking(False)
    return listener


def _absent(addresses: Sequence[str]) -> str:
    """The addresses that do not answer, as text."""
    with ThreadPoolExecutor(len(addresses)) as threads:
        answers = threads.map(_answers, addresses)
        return ", ".join(address for address, answered in zip(addresses, answers, strict=True) if not answered)


def _answers(address: str) -> bool:
    try:
        socket.create_connection(_host_and_port(address), timeout=2).close()
    except OSError:
        return False
    return True


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise InputError(f"The address {address!r} in TF_CONFIG must be a host and a port, such as host-a:2222.")
    return host.strip("[]"), int(port)


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT
    try:
        seconds = float(text)
    except ValueError:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not {text!r}.") from None
    check_number(TIMEOUT_VARIABLE, seconds, 1, 10**6)
    return seconds
