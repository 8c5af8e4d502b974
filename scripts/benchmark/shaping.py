"""What a filter and two masks cost, in the source and in a sink, for a backlog of 600,000 changes."""

from statistics import median

from .contenders import FINISH_TABLE, Contender, race
from .from_postgres import Replica
from .report import markdown
from .servers import Servers
from .txtrail import Txtrail
from .workloads import Workload, insert_profiles, profile_table, transactions

NAME = "shaping"
ROWS = 300_000
ROWS_A_TRANSACTION = 10
# Every row passes the filter, so that all contenders write as much.
RULE = """
mask_key = "a key for a benchmark"
[[{section}.table]]
name = "profile"
where = "visits >= 0 AND credit < 1000.5"
mask = {{ email = "hash", about = "last4" }}"""
UNMASKED = "SELECT count(*), sum(visits), sum(credit), max(seen) FROM profile"


class Shaped(Replica):
    source_rule = sink_rule = ""

    def configure(self) -> None:
        source = f'url = "{self.source.url}"\nslot = "{self.id}"{self.source_rule}'
        sink = f'url = "{self.target.url}"\n{self.sink_settings}{self.sink_rule}'
        self.txtrail = Txtrail(self.id, self.servers, source, sink)

    def check(self) -> None:
        raw = self.target.run("SELECT count(*) FROM profile WHERE email LIKE '%@%' OR about NOT LIKE '*%'")
        if int(raw) > 0 or self.target.run(UNMASKED) != self.source.run(UNMASKED):
            raise SystemExit(f"error: {self.id} has not written what its rules leave of the source")


class InSource(Shaped):
    source_rule = RULE.format(section="source")


class InSink(Shaped):
    sink_rule = RULE.format(section="sink")


CONTENDERS = {"no rule": Replica, "in the source": InSource, "in a sink": InSink}


def profiles(scale: float) -> Workload:
    count = max(1, round(ROWS * scale / ROWS_A_TRANSACTION))
    batch = f"id BETWEEN (n - 1) * {ROWS_A_TRANSACTION} + 1 AND n * {ROWS_A_TRANSACTION}"
    return Workload(
        tables=["profile"],
        schema=profile_table("profile"),
        seed="",
        backlog=insert_profiles("profile", count * ROWS_A_TRANSACTION)
        + transactions(count, f"UPDATE profile SET visits = visits + 1 WHERE {batch}"),
        changes=2 * count * ROWS_A_TRANSACTION,
    )


def measure(servers: Servers, runs: int, scale: float) -> list[str]:
    source, workload = servers.source.create(NAME), profiles(scale)
    source.run(f"{workload.schema} {FINISH_TABLE} ALTER TABLE profile REPLICA IDENTITY FULL")
    entrants: list[dict[str, Contender]] = [
        {
            label: contender(f"{NAME}_{number}_{place}", servers, source, workload)
            for place, (label, contender) in enumerate(CONTENDERS.items())
        }
        for number in range(runs)
    ]
    backlog = f"{workload.backlog} RESET synchronous_commit; INSERT INTO finish VALUES (1)"
    timings = race(NAME, entrants, source, backlog)
    source.drop()
    rows = [
        [
            label,
            f"{median(workload.changes / run[label].seconds for run in timings):,.0f}",
            f"{median(run['no rule'].seconds / run[label].seconds for run in timings):.2f}",
        ]
        for label in CONTENDERS
    ]
    title = f"Speed with a filter and two masks against that with no rule, for {workload.changes:,} changes"
    return [markdown(title, ["rules", "changes a second", "ratio"], rows)]
