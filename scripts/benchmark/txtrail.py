"""`txtrail produce` and `txtrail sink` side by side through Kafka, or any other command."""

import atexit
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from .cpu import Stage, cpu_seconds
from .servers import Servers


class Txtrail:
    def __init__(self, name: str, servers: Servers, source: str, sink: str, direct: bool = False) -> None:
        """`source` and `sink` are the lines of those sections, which others may follow."""
        self.servers = servers
        self.log = servers.folder / f"{name}.log"
        self.configuration = servers.folder / f"{name}.toml"
        # Either way this waits for the broker's start, which would take a contender's CPU.
        kafka = f'kafka.brokers = "{servers.brokers}"'
        self.configuration.write_text(
            f'pipeline = "{name}"\n{"" if direct else kafka}\n[source]\n{source}\n[[sink]]\n{sink}\n'
        )
        self.processes: list[subprocess.Popen[bytes]] = []

    def spawn(self, *arguments: str, stdout: int | None = None) -> subprocess.Popen[bytes]:
        command = [os.environ["TXTRAIL"], *arguments, "--config", str(self.configuration)]
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, stdout=stdout or log, stderr=log)
        atexit.register(process.kill)
        return process

    def failure(self) -> SystemExit:
        return SystemExit(f"error: txtrail ended early\n{self.log.read_text()}")

    def command(self, *arguments: str) -> None:
        if self.spawn(*arguments).wait() != 0:
            raise self.failure()

    def catch_up(self) -> None:
        self.command("run", "--until-caught-up")

    def start(self, stages: Iterable[str] = ("sink", "produce")) -> None:
        self.broker_seconds_at_start = self.servers.broker_cpu_seconds()
        self.processes = [self.spawn(*stage.split()) for stage in stages]

    def cpu_seconds(self) -> dict[Stage, float]:
        """Since the sink and the producer were started, in that order."""
        sink, producer = (cpu_seconds([process.pid]) for process in self.processes)
        broker = self.servers.broker_cpu_seconds() - self.broker_seconds_at_start
        return {Stage.PRODUCER: producer, Stage.BROKER: broker, Stage.SINK: sink}

    def is_alive(self) -> bool:
        if any(process.poll() is not None for process in self.processes):
            raise self.failure()
        return True

    def await_exit(self, expected: int = 0) -> float:
        """Of the one process that was started. Returns its peak memory."""
        _, status, usage = os.wait4(self.processes[0].pid, 0)
        if os.waitstatus_to_exitcode(status) != expected:
            raise self.failure()
        return usage.ru_maxrss / 1024

    def stop(self) -> float:
        """Returns the larger process's peak memory."""
        peak = max(peak_mebibytes(process.pid) for process in self.processes)
        for process in self.processes:
            process.terminate()
            process.wait()
        return peak


def peak_mebibytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024
