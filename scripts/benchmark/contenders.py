"""The ways to move a workload's rows. Each has a slot and a target database of its own."""

import atexit
import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .servers import Database, Servers, wait_until
from .workloads import Workload

# The backlog's last transaction inserts a row here, so its arrival ends a run.
FINISH_TABLE = "CREATE TABLE finish (id int PRIMARY KEY);"


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mebibytes: float | None = None


class Contender(ABC):
    def __init__(self, name: str, servers: Servers, source: Database, workload: Workload) -> None:
        self.servers, self.source, self.workload = servers, source, workload
        self.id = f"{source.name}_{name}"
        self.target = servers.target.create(self.id)

    @abstractmethod
    def attach(self) -> None:
        """Makes the slot and copies the seed rows, before the backlog is written."""

    @abstractmethod
    def measure(self) -> Timing: ...

    def check(self) -> None:
        for table in self.workload.tables:
            if self.target.digest(table) != self.source.digest(table):
                raise SystemExit(f"error: {self.id} left {table} different from the source")

    def detach(self) -> None:
        self.servers.target.run(f"DROP DATABASE {self.id} WITH (FORCE)")

    def is_alive(self) -> bool:
        return True

    def await_row(self, database: Database, query: str) -> float:
        with database.probe(query) as found:
            return wait_until(lambda: self.is_alive() and found())

    def time_drain(self, start: Callable[[], object]) -> float:
        """From the slot's first use to the last row's arrival, so that start-up is charged to nobody."""
        with (
            self.source.probe(f"SELECT FROM pg_replication_slots WHERE slot_name = '{self.id}' AND active") as began,
            self.target.probe("TABLE finish") as finished,
        ):
            assert not began() and not finished()
            start()
            beginning = wait_until(lambda: self.is_alive() and began())
            return wait_until(lambda: self.is_alive() and finished()) - beginning

    def await_idle_slots(self) -> None:
        with self.source.probe("SELECT FROM pg_replication_slots WHERE active") as busy:
            wait_until(lambda: not busy())


class Limit(Contender):
    """The source decodes its log, and the result is only counted."""

    def attach(self) -> None:
        self.source.run(f"SELECT pg_create_logical_replication_slot('{self.id}', 'pgoutput')")

    def measure(self) -> Timing:
        start = time.monotonic()
        self.messages = self.source.run(f"""
            SET work_mem = '1GB';
            SELECT count(*) FROM pg_logical_slot_peek_binary_changes(
                '{self.id}', NULL, NULL, 'proto_version', '1', 'publication_names', 'workload')""")
        return Timing(time.monotonic() - start)

    def check(self) -> None:
        if int(self.messages) < self.workload.changes:
            raise SystemExit(f"error: only {self.messages} messages were decoded")


class Native(Contender):
    """A subscription with its defaults."""

    def attach(self) -> None:
        self.target.run(f"""{self.workload.schema} {FINISH_TABLE}
                            CREATE SUBSCRIPTION {self.id} CONNECTION '{self.source.url}' PUBLICATION workload""")
        with self.target.probe("SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'") as copying:
            wait_until(lambda: not copying())
        self.pause()

    def measure(self) -> Timing:
        seconds = self.time_drain(lambda: self.target.run(f"ALTER SUBSCRIPTION {self.id} ENABLE"))
        self.pause()
        return Timing(seconds)

    def pause(self) -> None:
        self.target.run(f"ALTER SUBSCRIPTION {self.id} DISABLE")
        self.await_idle_slots()

    def detach(self) -> None:
        self.target.run(f"DROP SUBSCRIPTION {self.id}")
        super().detach()


class Copy(Contender):
    """COPY TO piped into COPY FROM, into a table that has its key."""

    def attach(self) -> None:
        self.target.run(self.workload.schema)

    def measure(self) -> Timing:
        start = time.monotonic()
        for table in self.workload.tables:
            with subprocess.Popen([*self.source.psql, "-c", f"COPY {table} TO STDOUT"], stdout=subprocess.PIPE) as out:
                subprocess.run([*self.target.psql, "-c", f"COPY {table} FROM STDIN"], stdin=out.stdout, check=True)
        return Timing(time.monotonic() - start)


class Replica(Contender):
    """`txtrail produce` and `txtrail sink` side by side, through Kafka."""

    sink_settings = 'write = ["replica"]'

    def configure(self) -> None:
        self.log = self.servers.folder / f"{self.id}.log"
        self.configuration = self.servers.folder / f"{self.id}.toml"
        self.configuration.write_text(f"""
            pipeline = "{self.id}"
            kafka.brokers = "{self.servers.brokers}"
            source = {{ url = "{self.source.url}", slot = "{self.id}" }}
            [[sink]]
            url = "{self.target.url}"
            {self.sink_settings}
        """)

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [os.environ["TXTRAIL"], *arguments, "--config", str(self.configuration)]
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
        atexit.register(process.kill)
        return process

    def failure(self) -> SystemExit:
        return SystemExit(f"error: txtrail ended early\n{self.log.read_text()}")

    def start(self) -> None:
        self.processes = [self.spawn("sink"), self.spawn("produce")]

    def is_alive(self) -> bool:
        if any(process.poll() is not None for process in self.processes):
            raise self.failure()
        return True

    def stop(self) -> float:
        """Returns the larger process's peak memory."""
        peak = max(peak_mebibytes(process.pid) for process in self.processes)
        for process in self.processes:
            process.terminate()
            process.wait()
        self.await_idle_slots()
        return peak

    def attach(self) -> None:
        self.configure()
        if self.spawn("run", "--until-caught-up").wait() != 0:
            raise self.failure()
        self.await_idle_slots()

    def measure(self) -> Timing:
        return Timing(self.time_drain(self.start), self.stop())


class History(Replica):
    sink_settings = 'write = ["replica", "ct"]'

    def check(self) -> None:
        super().check()
        counts = (
            f"SELECT count(*) FROM {table}__ct WHERE header__change_oper <> 'B'" for table in self.workload.tables
        )
        recorded = sum(int(self.target.run(count)) for count in counts)
        if recorded != self.workload.changes:
            raise SystemExit(f"error: {self.id} recorded {recorded} changes of {self.workload.changes}")


class Transactional(Replica):
    sink_settings = 'write = ["replica"]\nmode = "transactional"'


class FirstLoad(Replica):
    """A first start, timed whole: topics, slot and tables are made inside the measurement."""

    def attach(self) -> None:
        self.configure()

    def measure(self) -> Timing:
        start, table = time.monotonic(), self.workload.tables[-1]
        self.start()
        # A load's rows all become visible at once, and the table may exist before that.
        self.await_row(self.target, f"SELECT WHERE to_regclass('{table}') IS NOT NULL")
        return Timing(self.await_row(self.target, f"TABLE {table}") - start, self.stop())


def peak_mebibytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


STREAMING: dict[str, type[Contender]] = {
    "limit": Limit,
    "native": Native,
    "replica": Replica,
    "history": History,
    "transactional": Transactional,
}
LOADING: dict[str, type[Contender]] = {"copy": Copy, "replica": FirstLoad}
