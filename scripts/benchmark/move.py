"""A move of 200 tables at two sizes: its downtime, and its whole time against `pg_dump | pg_restore`."""

import subprocess
import time
from dataclasses import dataclass, replace
from statistics import median

from .databases import Postgres
from .report import markdown
from .servers import Servers
from .txtrail import Txtrail

NAME = "move"
TABLES = 200
ROWS = (200_000, 10_000_000)
# The cutover prints a line with these words when the downtime is over.
READY = b"start it on NEW"


@dataclass(frozen=True)
class Run:
    restore_seconds: float
    move_seconds: float
    downtime_seconds: float


def table(number: int, rows: int) -> str:
    """Has a sequence, a unique constraint, an index and a foreign key. Four in five refer to the table before them."""
    name, parent = f"t{number}", f"t{number - 1 if number % 5 else number}"
    return f"""
        CREATE TABLE {name} (id bigserial PRIMARY KEY, parent bigint NOT NULL, code text NOT NULL, note text,
                             amount numeric(12, 2) DEFAULT 0, made timestamptz NOT NULL DEFAULT now());
        INSERT INTO {name} (parent, code, note, amount)
        SELECT 1 + n * 7919::bigint % {rows}, md5(n::text), repeat('note ', n % 20), n % 100000 / 100.0
        FROM generate_series(1, {rows}) n;
        ALTER TABLE {name} ADD UNIQUE (code), ADD FOREIGN KEY (parent) REFERENCES {parent};
        CREATE INDEX ON {name} (parent);"""


def write(code: str) -> str:
    """The application's transaction on each table, which takes a value of its sequence."""
    return "".join(f"INSERT INTO t{number} (parent, code) VALUES (1, '{code}');" for number in range(TABLES))


def digest(database: Postgres) -> str:
    rows = (f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM t{number} t;" for number in range(TABLES))
    objects = "SELECT count(*) FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND convalidated;"
    return database.run("".join(rows) + objects + "SELECT count(*) FROM pg_indexes WHERE schemaname = 'public'")


def time_restore(old: Postgres, new: Postgres) -> float:
    began = time.monotonic()
    dump: list[str] = [str(old.programs / "pg_dump"), "--format=custom", "--compress=0", old.url]
    with subprocess.Popen(dump, stdout=subprocess.PIPE) as dumper:
        subprocess.run([new.programs / "pg_restore", "--dbname", new.url], stdin=dumper.stdout, check=True)
    if dumper.returncode != 0:
        raise SystemExit("error: pg_dump failed")
    return time.monotonic() - began


def time_move(servers: Servers, old: Postgres, new: Postgres) -> tuple[float, float]:
    """Takes the guide's steps. Returns the time until the foreign keys are validated, and the downtime within it."""
    sink = f'url = "{new.url}"\nwrite = ["replica"]\nmigrate = true'
    txtrail = Txtrail(old.name, servers, f'url = "{old.url}"', sink, direct=True)
    way_back = str(servers.folder / f"{old.name}-back.toml")
    began = time.monotonic()
    txtrail.command("schema", "apply")
    txtrail.start(["run"])
    txtrail.command("wait")
    txtrail.command("schema", "apply")
    old.run(write("last"))
    stopped, ready = time.monotonic(), None
    with txtrail.spawn("cutover", "--way-back", way_back, "--no-verify", "--yes", stdout=subprocess.PIPE) as cutover:
        for line in cutover.stdout or ():
            if ready is None and READY in line:
                ready = time.monotonic()
    ended = time.monotonic()
    if cutover.returncode != 0 or ready is None:
        raise txtrail.failure()
    txtrail.await_exit()
    return ended - began, ready - stopped


def run_once(servers: Servers, original: Postgres, name: str) -> Run:
    servers.source.run(f"CREATE DATABASE {name} TEMPLATE {original.name}")
    old, restored = replace(original, name=name), servers.target.create(name)
    old.settle()
    restore_seconds = time_restore(old, restored)
    restored.drop()
    new = servers.target.create(name)
    new.settle()
    run = Run(restore_seconds, *time_move(servers, old, new))
    if digest(new) != digest(old):
        raise SystemExit("error: the moved database differs from its source")
    new.run(write("first"))
    old.drop()
    new.drop()
    return run


def measure(servers: Servers, runs: int, scale: float) -> list[str]:
    lines = []
    for size, total in enumerate(ROWS):
        original, rows = servers.source.create(f"{NAME}{size}"), max(1, round(total * scale / TABLES))
        original.run("".join(table(number, rows) for number in range(TABLES)) + "VACUUM FREEZE")
        found = [run_once(servers, original, f"{original.name}_{run}") for run in range(runs)]
        original.drop()
        lines.append([f"{rows * TABLES:,}", *figures(found)])
    head = ["rows", "downtime, s", "whole move, s", "pg_dump and pg_restore, s", "ratio"]
    return [markdown(f"Time of a move of {TABLES} tables, with --no-verify", head, lines, text_columns=0)]


def figures(runs: list[Run]) -> list[str]:
    return [
        f"{median(run.downtime_seconds for run in runs):.1f}",
        f"{median(run.move_seconds for run in runs):.1f}",
        f"{median(run.restore_seconds for run in runs):.1f}",
        f"{median(run.move_seconds / run.restore_seconds for run in runs):.2f}",
    ]
