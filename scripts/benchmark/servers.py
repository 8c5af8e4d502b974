"""A source, a target and a broker from scripts/servers, and SQL through psql."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "servers"
PATIENCE_SECONDS = 3600

# Durability stays on. Checkpoints and vacuum are kept out of the runs, since they would hit contenders unevenly.
SETTINGS = [
    "shared_buffers=1GB",
    "max_wal_size=16GB",
    "checkpoint_timeout=1d",
    "autovacuum=off",
    "wal_retrieve_retry_interval=200ms",
]


def output_of(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def wait_until(condition: Callable[[], bool]) -> float:
    """Returns the time at which the condition was first seen to hold."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"error: nothing happened for {PATIENCE_SECONDS} s")
        time.sleep(0.01)
    return time.monotonic()


@dataclass(frozen=True)
class Database:
    programs: Path
    port: str
    name: str = "postgres"

    @property
    def url(self) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{self.name}"

    @property
    def psql(self) -> list[str]:
        return [str(self.programs / "psql"), "-XqAt", "-vON_ERROR_STOP=1", self.url]

    def run(self, sql: str) -> str:
        return output_of(*self.psql, stdin=f"SET client_min_messages = warning; {sql}")

    def create(self, name: str) -> "Database":
        self.run(f"CREATE DATABASE {name}")
        return Database(self.programs, self.port, name)

    @contextmanager
    def probe(self, query: str) -> Iterator[Callable[[], bool]]:
        """Asks a yes-or-no question on one connection, since a new one each time would take the contender's CPU."""
        with subprocess.Popen(self.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as psql:

            def ask() -> bool:
                assert psql.stdin and psql.stdout
                print(f"SELECT EXISTS ({query});", file=psql.stdin, flush=True)
                answer: str = psql.stdout.readline()
                if not answer:
                    raise SystemExit(f"error: this query failed: {query}")
                return answer == "t\n"

            yield ask

    def digest(self, table: str) -> str:
        return self.run(f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {table} t")


@dataclass(frozen=True)
class Servers:
    folder: Path
    source: Database
    target: Database
    brokers: str


@contextmanager
def start_servers() -> Iterator[Servers]:
    os.environ.setdefault("KAFKA_JAVA_OPTIONS", "-Xmx1g")
    folder = Path(output_of(SCRIPT, "folder"))
    try:
        source, target = (
            Database(folder / side / "bin", output_of(SCRIPT, "postgres", folder / side, *SETTINGS))
            for side in ("source", "target")
        )
        yield Servers(folder, source, target, output_of(SCRIPT, "kafka", folder / "kafka"))
    finally:
        output_of(SCRIPT, "remove", folder)
