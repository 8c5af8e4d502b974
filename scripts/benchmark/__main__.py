"""Drains one backlog with each contender in turn, checks every copy against the source, and prints the medians.

Each table names its one baseline, and a ratio is taken within a run. Every contender reads whole old rows. A stage's
CPU time includes its start; of MariaDB, it is the whole server's. Set TXTRAIL to use a binary instead of building one.

A workload may name its own contenders and scale:
  scripts/bench booking:native,replica,skip checkout:native,replica@0.5 distance@0.25
"""

import argparse
import math
import signal
from dataclasses import dataclass
from pathlib import Path

from . import distance, from_mariadb, from_postgres, iceberg, move, report, shaping, triggers, verify
from .servers import start_servers
from .workloads import WORKLOADS

# These have no contenders, and make their own tables.
STUDIES = {module.NAME: module for module in (distance, triggers, verify, shaping, move, iceberg)}
CONTENDERS = list(from_postgres.STREAMING | from_postgres.LOADING | from_mariadb.CONTENDERS)


@dataclass(frozen=True)
class Choice:
    name: str
    contenders: list[str]
    scale: float


def parse_choice(text: str, only: str, default_scale: float) -> Choice:
    text, _, scale = text.partition("@")
    name, _, contenders = text.partition(":")
    choice = Choice(name, (contenders or only).split(","), float(scale or default_scale))
    if name not in WORKLOADS and name not in STUDIES:
        raise ValueError(f"no such workload: {name}")
    if contenders and name in STUDIES:
        raise ValueError(f"{name} has no contenders to choose from")
    if unknown := set(choice.contenders) - set(CONTENDERS):
        raise ValueError(f"no such contender: {', '.join(sorted(unknown))}")
    if not 0 < choice.scale < math.inf:
        raise ValueError("a scale must be positive")
    return choice


def parse_arguments() -> tuple[list[Choice], argparse.Namespace]:
    known = {name: it.__doc__ for name, it in (*WORKLOADS.items(), *STUDIES.items())}
    workloads = "\n".join(f"  {name:9} {description}" for name, description in known.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"workloads:\n{workloads}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "workloads", nargs="*", default=list(known), metavar="WORKLOAD[:NAMES][@SCALE]", help="default: all"
    )
    parser.add_argument("--only", default=",".join(CONTENDERS), metavar="NAMES", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the rows, or the tables of `distance`; default: %(default)s"
    )
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write a bar chart of PostgreSQL's backlogs")
    arguments = parser.parse_intermixed_args()
    try:
        choices = [parse_choice(text, arguments.only, arguments.scale) for text in arguments.workloads]
    except ValueError as error:
        parser.error(str(error))
    if len({choice.name for choice in choices}) < len(choices):
        parser.error("a workload is named twice")
    if arguments.runs < 1:
        parser.error("--runs must be positive")
    return choices, arguments


def main() -> None:
    choices, arguments = parse_arguments()
    # As an exception, so that the servers are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    races: list[report.Race] = []
    studies: list[str] = []
    try:
        with start_servers() as servers:
            for choice in choices:
                if choice.name in STUDIES:
                    studies += STUDIES[choice.name].measure(servers, arguments.runs, choice.scale)
                    continue
                workload = WORKLOADS[choice.name](choice.scale)
                measure = from_mariadb.measure if workload.in_mariadb else from_postgres.measure
                runs = measure(servers, choice.name, workload, choice.contenders, arguments.runs)
                races.append(report.Race(choice.name, workload, runs))
    finally:
        # What was measured is not lost to a later workload that fails or is interrupted.
        if tables := report.tables(races) + studies:
            print(f"Each figure is a median. Runs: {arguments.runs}.", *tables, sep="\n\n")
        if arguments.svg and (chart := report.chart(races)):
            arguments.svg.write_text(chart)
    if not tables:
        raise SystemExit("error: none of these contenders runs these workloads")
    if arguments.svg and not chart:
        raise SystemExit("error: --svg needs a workload with a backlog in PostgreSQL")


if __name__ == "__main__":
    main()
