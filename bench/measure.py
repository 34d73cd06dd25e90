"""Runs commands side by side, and reports their time and memory. An unexpected status ends the benchmark."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | int | Path]


@dataclass
class Cost:
    """Seconds. The CPU time is user and system time, children included."""

    wall: float
    cpu: float


def words(command: Command) -> list[str]:
    return [str(word) for word in command]


def check_status(command: Command, status: int, expected: Sequence[int]) -> None:
    if status not in expected:
        raise SystemExit(f"status {status} from: {' '.join(words(command))}")


def once(command: Command, status: int = 0) -> Cost:
    argv = words(command)
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    start = time.perf_counter()
    _, ending, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), 0)
    wall = time.perf_counter() - start
    check_status(command, os.waitstatus_to_exitcode(ending), [status])
    return Cost(wall, usage.ru_utime + usage.ru_stime)


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(cost.wall for cost in costs), statistics.median(cost.cpu for cost in costs))


def compare(rounds: int, *commands: Command, statuses: Sequence[int] = ()) -> list[Cost]:
    """Each command's median cost. They take turns, after one round to warm up, so that drift hits all alike."""
    expected = statuses or [0] * len(commands)
    costs: list[list[Cost]] = [[] for _ in commands]
    for _ in range(1 + rounds):
        for command, status, its_costs in zip(commands, expected, costs, strict=True):
            its_costs.append(once(command, status))
    return [median(its_costs[1:]) for its_costs in costs]


def counters(text: str) -> dict[str, int]:
    """The numbers in a process's `status` or `io` under /proc, by name. Sizes are in bytes."""
    rows = re.findall(r"^(\w+):\s+(\d+)( kB)?$", text, re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in rows}


def peak_megabytes(command: Command, status: int = 0) -> float:
    """Peak resident memory, of which the heap is a part. The guard maps no input."""
    return cost_and_peak(command, status)[1]


def cost_and_peak(command: Command, status: int = 0) -> tuple[Cost, float]:
    """The cost of one run, and its peak resident memory in megabytes."""
    cost = once(["/usr/bin/time", "-qf%M", "-o", "peak", *command], status)
    return cost, int(Path("peak").read_text()) * 1024 / 1e6


def own_peak_megabytes(command: Command) -> float:
    """Peak resident memory of one process without its children, read for as long as it runs."""
    process = subprocess.Popen(words(command))
    peak = 0
    while process.poll() is None:
        peak = max(peak, counters(Path(f"/proc/{process.pid}/status").read_text()).get("VmHWM", 0))
        time.sleep(0.002)
    check_status(command, process.returncode, [0])
    return peak / 1e6


def output(command: Command, statuses: Sequence[int] = (0,)) -> str:
    run = subprocess.run(words(command), stdout=subprocess.PIPE, text=True, check=False)
    check_status(command, run.returncode, statuses)
    return run.stdout


def megabytes(path: str | Path) -> float:
    """The size of a file, or of all files in a folder."""
    if not Path(path).is_dir():
        return Path(path).stat().st_size / 1e6
    return sum(file.lstat().st_size for file in Path(path).rglob("*") if not file.is_dir()) / 1e6
