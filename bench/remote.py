"""What a compile costs the client, the network and the workers when its parts run on a Remote Execution server."""

import contextlib
import os
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from inputs import CLANG, GUARD, in_rocm_7
from measure import Command, median, output, words
from split import FOUR_ARCHS, norm
from twins import FOR_NEW_CLANG, timed_in_tree

ROUNDS = 5
LOOPBACK = "127.0.0.1"
SERVER: Command = ["buildbox-casd", "--buildbox-run=/usr/bin/buildbox-run-hosttools", "--jobs=2", "--reserved=100M"]
PATIENCE = 60


class Meter(socketserver.ThreadingTCPServer):
    """Passes connections on to the server, and counts the bytes that each client sends. A part has one connection."""

    daemon_threads = True

    def __init__(self, server_port: int) -> None:
        super().__init__((LOOPBACK, 0), Relay)
        self.server_port = server_port
        self.sent: list[int] = []


class Relay(socketserver.BaseRequestHandler):
    server: Meter

    def handle(self) -> None:
        with socket.create_connection((LOOPBACK, self.server.server_port)) as upstream:
            threading.Thread(target=copy, args=(upstream, self.request), daemon=True).start()
            self.server.sent.append(copy(self.request, upstream))


def copy(source: socket.socket, sink: socket.socket) -> int:
    total = 0
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
            total += len(data)
    return total


@contextlib.contextmanager
def server() -> Iterator[tuple[Meter, int]]:
    """An empty server that recc is set up for, and the number of its process."""
    with socket.create_server((LOOPBACK, 0)) as unused:
        port: int = unused.getsockname()[1]
    command = in_rocm_7([*SERVER, f"--bind={LOOPBACK}:{port}", tempfile.mkdtemp(dir=Path.cwd())])
    with subprocess.Popen(words(command), stderr=subprocess.DEVNULL) as process, Meter(port) as meter:
        try:
            wait_for(port)
            threading.Thread(target=meter.serve_forever, daemon=True).start()
            os.environ["RECC_SERVER"] = f"http://{LOOPBACK}:{meter.server_address[1]}"
            yield meter, process.pid
            meter.shutdown()
        finally:
            process.terminate()


def wait_for(port: int) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return
        time.sleep(0.05)
    raise SystemExit("the server has not started")


def cpu_seconds(pid: int) -> float:
    """That of a process and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return sum(int(ticks) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def remote() -> None:
    """ggml's norm.cu for four architectures, against bare clang. Each round has an empty server."""
    for clang, options in ((CLANG, []), ("clang++-23", FOR_NEW_CLANG)):
        command: Command = [*(clang if word == CLANG else word for word in norm(FOUR_ARCHS)), *options]
        sent: Command = [GUARD, "--guard-record=record", "recc", *command]
        with server():
            timed_in_tree(sent)
        Path("record").unlink()
        bare, client, on_server, kilobytes = [], [], [], []
        for _ in range(ROUNDS):
            bare.append(timed_in_tree(command))
            with server() as (meter, pid):
                client.append(timed_in_tree(sent))
                on_server.append(cpu_seconds(pid))
                kilobytes.append(sorted((count // 1000 for count in meter.sent), reverse=True))
        parts = ROUNDS * (len(FOUR_ARCHS) + 1)
        if f"{parts} remote" not in output([GUARD, "stats", "record"]):
            raise SystemExit("not every part has run on the server")
        whole = median(bare).cpu
        print(f"{clang}: bare CPU {whole:.1f} s, client {median(client).cpu / whole:.3f}", end=", ")
        print(f"server {sorted(on_server)[ROUNDS // 2] / whole:.2f}; kB sent by each part: {kilobytes}", flush=True)
