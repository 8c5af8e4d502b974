"""Drains one backlog with each contender in turn, checks every copy against the source, and prints the medians.

A ratio is speed against native replication's in the same run; for `load`, against COPY's; into SQLite or with
metrics, against plain txtrail's; and with topics, against the producer alone. Every contender reads whole old rows.
"""

import argparse
import signal
from pathlib import Path

from . import from_mariadb, from_postgres, triggers, verify
from .report import Figure, chart, summarise, table
from .servers import start_servers
from .workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    known = {name: make.__doc__ for name, make in WORKLOADS.items()}
    known |= {module.NAME: module.__doc__ for module in (triggers, verify)}
    workloads = "\n".join(f"  {name:9} {description}" for name, description in known.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"workloads:\n{workloads}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    contenders = list(from_postgres.STREAMING | from_postgres.LOADING | from_mariadb.CONTENDERS)
    parser.add_argument("workloads", nargs="*", default=list(known), metavar="WORKLOAD", help="default: all")
    parser.add_argument("--only", default=",".join(contenders), metavar="NAMES", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows; default: %(default)s")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write a bar chart")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    if unknown := (set(arguments.workloads) - set(known)) | (set(arguments.only) - set(contenders)):
        parser.error(f"no such workload or contender: {', '.join(sorted(unknown))}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # As an exception, so that the servers are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures: list[Figure] = []
    tables: list[str] = []
    with start_servers() as servers:
        for name in dict.fromkeys(arguments.workloads):
            if name == triggers.NAME:
                staged = [triggers.run_once(servers, f"{name}_{n + 1}", arguments.scale) for n in range(arguments.runs)]
                tables.append(triggers.table(staged))
                continue
            if name == verify.NAME:
                tables.append(verify.table(verify.measure(servers, arguments.runs, arguments.scale)))
                continue
            workload = WORKLOADS[name](arguments.scale)
            run_once = from_mariadb.run_once if workload.in_mariadb else from_postgres.run_once
            runs = [run_once(servers, f"{name}_{n + 1}", workload, arguments.only) for n in range(arguments.runs)]
            figures += summarise(name, workload.changes, runs)
    if not figures and not tables:
        raise SystemExit("error: none of these contenders runs these workloads")
    print("\n\n".join(([table(figures)] if figures else []) + tables))
    if arguments.svg and figures:
        arguments.svg.write_text(chart(figures))


if __name__ == "__main__":
    main()
