"""Runs commands side by side, and reports their time and memory."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

Command = Sequence[object]


@dataclass
class Cost:
    wall: float
    cpu: float


def once(command: Command, status: int = 0) -> Cost:
    words: list[str] = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    start: float = time.perf_counter()
    _, ending, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)
    if os.waitstatus_to_exitcode(ending) != status:
        raise SystemExit(f"status {os.waitstatus_to_exitcode(ending)} from: {' '.join(words)}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime)


def compare(rounds: int, *commands: Command, statuses: Sequence[int] = ()) -> list[Cost]:
    """Medians. The commands take turns, after one round to warm up, so that drift hits all alike."""
    expected: Sequence[int] = statuses or [0] * len(commands)
    runs: list[list[Cost]] = [list(map(once, commands, expected)) for _ in range(rounds + 1)][1:]
    return [Cost(statistics.median(run.wall for run in one), statistics.median(run.cpu for run in one)) for one in zip(*runs)]


def peak_megabytes(command: Command) -> float:
    """Peak resident memory, of which the heap is a part. The guard maps no input."""
    subprocess.run(["/usr/bin/time", "-qf%M", "-o", "peak", *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return int(Path("peak").read_text()) * 1024 / 1e6


def own_peak_megabytes(command: Command) -> float:
    """The same for one process without its children, read for as long as it runs."""
    process = subprocess.Popen(list(map(str, command)))
    peak: int = 0
    while process.poll() is None:
        lines: list[str] = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak] + [int(line.split()[1]) for line in lines if line.startswith("VmHWM")])
        time.sleep(0.002)
    return peak * 1024 / 1e6


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True).stdout


def megabytes(path: object) -> float:
    return Path(str(path)).stat().st_size / 1e6
