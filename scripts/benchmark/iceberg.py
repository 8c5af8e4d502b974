"""Into a lake: backlogs, a first load against COPY piped into DuckDB, and the memory for 20,000,000 keys."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

from .contenders import Run, Timing
from .databases import Postgres
from .report import markdown
from .servers import Servers
from .txtrail import Txtrail
from .workloads import Workload, bulk, checkout, load, scatter

NAME = "iceberg"
KEYS = 20_000_000
# Of the keys, one in so many is updated, and as many are deleted.
KEYS_PER_CHANGE = 200
PYTHON = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "txtrail/venv/bin/python"
TO_PARQUET = """
import sys, duckdb
columns = dict(id="BIGINT", token="UUID", email="TEXT", visits="INT", credit="DECIMAL(10, 2)", score="DOUBLE",
               active="BOOLEAN", seen="TIMESTAMPTZ", preferences="TEXT", about="TEXT")
rows = f"read_csv('/dev/stdin', columns={columns}, header=false, auto_detect=false)"
duckdb.connect(config={"autoinstall_known_extensions": False}).execute(
    f"COPY (FROM {rows}) TO ? (FORMAT parquet, COMPRESSION zstd)", sys.argv[1:])
"""


@dataclass(frozen=True)
class Pipeline:
    """It is timed from its start to its exit, since a lake shows its rows only at a commit."""

    txtrail: Txtrail
    folder: Path

    @staticmethod
    def into(name: str, servers: Servers, source: Postgres, url: str | None = None, direct: bool = False) -> "Pipeline":
        """With no `url`, it writes a lake of its own."""
        folder = servers.folder / name
        sink = f'url = "{url}"' if url else f'url = "iceberg:{folder}/lake"\ncache_dir = "{folder}/cache"'
        settings = f'url = "{source.url}"\nslot = "{name}"'
        return Pipeline(Txtrail(name, servers, settings, f'{sink}\nwrite = ["replica"]', direct), folder)

    def time(self, role: str = "run") -> Timing:
        os.sync()
        began = time.monotonic()
        self.txtrail.start([f"{role} --until-caught-up"])
        peak = self.txtrail.await_exit()
        return Timing(time.monotonic() - began, peak)

    def finish(self) -> None:
        """Checks the copy against the source."""
        self.txtrail.catch_up()
        self.txtrail.command("verify")
        shutil.rmtree(self.folder, ignore_errors=True)

    def turn(self, role: str = "run") -> Timing:
        timing = self.time(role)
        self.finish()
        return timing


def create_source(servers: Servers, name: str, workload: Workload) -> Postgres:
    source = servers.source.create(name)
    identities = "".join(f"ALTER TABLE {table} REPLICA IDENTITY FULL;" for table in workload.tables)
    source.run(f"{workload.schema} {workload.seed} {identities} VACUUM ANALYZE")
    return source


def take_turns(name: str, turns: dict[str, Callable[[], Timing]]) -> Run:
    timings = {}
    for label in Random(name).sample(list(turns), len(turns)):
        timings[label] = turns[label]()
        print(f"{name}, {label}: {timings[label].seconds:.2f} s", file=sys.stderr)
    return {label: timings[label] for label in turns}


def race_backlog(servers: Servers, name: str, workload: Workload, runs: int) -> list[Run]:
    source = create_source(servers, name, workload)
    names = [f"{name}_{run + 1}" for run in range(runs)]
    targets = [servers.target.create(run) for run in names]

    def attach(run: str, role: str, url: str | None = None) -> Callable[[], Timing]:
        pipeline = Pipeline.into(run, servers, source, url)
        pipeline.txtrail.catch_up()
        return partial(pipeline.turn, role)

    turns = [
        {
            "the producer alone": attach(f"{run}_producer", "produce"),
            "into PostgreSQL": attach(f"{run}_postgres", "run", target.url),
            "into a lake": attach(f"{run}_lake", "run"),
        }
        for run, target in zip(names, targets, strict=True)
    ]
    source.run(workload.backlog)
    for database in (source, *targets):
        database.settle()
    timings = list(map(take_turns, names, turns))
    for database in (source, *targets):
        database.drop()
    return timings


def time_duckdb(source: Postgres, file: Path) -> Timing:
    os.sync()
    began = time.monotonic()
    with subprocess.Popen([*source.client, "-c", "COPY profile TO STDOUT (FORMAT csv)"], stdout=subprocess.PIPE) as out:
        subprocess.run([PYTHON, "-c", TO_PARQUET, file], stdin=out.stdout, stdout=subprocess.DEVNULL, check=True)
    if out.returncode:
        raise SystemExit("error: COPY failed")
    timing = Timing(time.monotonic() - began)
    file.unlink()
    return timing


def race_load(servers: Servers, name: str, workload: Workload, runs: int) -> list[Run]:
    source = create_source(servers, name, workload)
    source.settle()

    def turns(run: str) -> dict[str, Callable[[], Timing]]:
        return {
            "COPY piped into DuckDB": partial(time_duckdb, source, servers.folder / f"{run}.parquet"),
            "into a lake": Pipeline.into(f"{run}_kafka", servers, source).turn,
            "into a lake, without Kafka": Pipeline.into(f"{run}_direct", servers, source, direct=True).turn,
        }

    timings = [take_turns(run, turns(run)) for run in (f"{name}_{number + 1}" for number in range(runs))]
    source.drop()
    return timings


def measure_keys(servers: Servers, keys: int) -> Run:
    """It runs once, since memory varies little."""
    source = servers.source.create(f"{NAME}_keys")
    source.run(f"""CREATE TABLE item (id bigint, n int); INSERT INTO item SELECT n, 0 FROM generate_series(1, {keys}) n;
                   ALTER TABLE item ADD PRIMARY KEY (id); VACUUM ANALYZE""")
    pipeline = Pipeline.into(source.name, servers, source, direct=True)

    def change(first: int) -> Timing:
        source.run(f"""UPDATE item SET n = n + 1 WHERE id % {KEYS_PER_CHANGE} = {first};
                       DELETE FROM item WHERE id % {KEYS_PER_CHANGE} = {first + 1}""")
        return pipeline.time()

    timings = {"the first load": pipeline.time(), "changes to one key in 100": change(1), "as many again": change(3)}
    shutil.rmtree(pipeline.folder / "cache")
    timings["as many again, after the cache is lost"] = change(5)
    pipeline.finish()
    source.drop()
    return timings


def speed_rows(workload: Workload, runs: list[Run]) -> list[list[str]]:
    """The first contender is the baseline."""
    baseline = next(iter(runs[0]))
    return [
        [
            label,
            f"{median(workload.changes / run[label].seconds / 1000 for run in runs):.1f}",
            f"{median(run[baseline].seconds / run[label].seconds for run in runs):.2f}",
            f"{median(run[label].peak_mebibytes or 0 for run in runs):.0f}" if timing.peak_mebibytes else "",
        ]
        for label, timing in runs[0].items()
    ]


def measure(servers: Servers, runs: int, scale: float) -> list[str]:
    if not PYTHON.exists():
        raise SystemExit("error: DuckDB is not installed\nhelp: run scripts/setup --tests")
    backlogs = [
        [name, *row]
        for name, workload in ((make.__name__, make(scale)) for make in (checkout, scatter, bulk))
        for row in speed_rows(workload, race_backlog(servers, f"{NAME}_{name}", workload, runs))
    ]
    loads = speed_rows(load(scale), race_load(servers, f"{NAME}_load", load(scale), runs))
    keys = max(1, round(KEYS * scale))
    steps = [
        [step, f"{it.seconds:.1f}", f"{it.peak_mebibytes:.0f}"] for step, it in measure_keys(servers, keys).items()
    ]
    head = ["contender", "1,000 rows/s", "ratio", "peak MiB"]
    return [
        markdown("Speed of a backlog against the producer alone", ["workload", *head], backlogs, text_columns=2),
        markdown("Speed of a first load against COPY piped into DuckDB writing Parquet", head, loads),
        markdown(f"A lake's table of {keys:,} keys, without Kafka", ["step", "seconds", "peak MiB"], steps),
    ]
