"""Medians of the runs, as a table and as a chart."""

from dataclasses import dataclass
from statistics import median

from .contenders import Timing

BASELINES = ("native", "copy")
OWN_BASELINES = {"sqlite": ("replica",), "metrics": ("replica",), "topics": ("producer",)}
LABELS = {
    "limit": "decoding alone",
    "native": "native replication",
    "copy": "COPY piped into COPY",
    "replica": "txtrail",
    "metrics": "txtrail with metrics",
    "history": "txtrail with __ct",
    "transactional": "txtrail, transactional",
    "sqlite": "txtrail into SQLite",
    "producer": "the producer alone",
    "topics": "with JSON topics",
}


@dataclass(frozen=True)
class Figure:
    workload: str
    contender: str
    thousands_per_second: float
    ratio: float | None
    peak_mebibytes: float | None


def summarise(workload: str, changes: int, runs: list[dict[str, Timing]]) -> list[Figure]:
    """Ratios are taken within each run, because a machine's speed drifts between them."""

    def ratio(name: str) -> float | None:
        baseline = next((it for it in OWN_BASELINES.get(name, BASELINES) if it in runs[0]), None)
        return median(run[baseline].seconds / run[name].seconds for run in runs) if baseline else None

    return [
        Figure(
            workload,
            name,
            median(changes / run[name].seconds / 1000 for run in runs),
            ratio(name),
            max(run[name].peak_mebibytes or 0 for run in runs) or None,
        )
        for name in runs[0]
    ]


def table(figures: list[Figure]) -> str:
    def row(*cells: str) -> str:
        return "| {:8} | {:22} | {:>12} | {:>5} | {:>8} |".format(*cells)

    lines = [
        row("workload", "contender", "1,000 rows/s", "ratio", "peak MiB"),
        row("---", "---", "---:", "---:", "---:"),
    ]
    for it in figures:
        ratio = f"{it.ratio:.2f}" if it.ratio else ""
        peak = f"{it.peak_mebibytes:.0f}" if it.peak_mebibytes else ""
        lines.append(row(it.workload, LABELS[it.contender], f"{it.thousands_per_second:.1f}", ratio, peak))
    return "\n".join(lines)


def chart(figures: list[Figure]) -> str:
    """A group of bars for each workload, all on one scale."""
    width, left, longest, step = 760, 190, 450, 22
    fastest = max(it.thousands_per_second for it in figures)
    shapes, y, workload = ['<text x="16" y="26">Thousands of rows a second; longer is faster</text>'], 30, ""
    for it in figures:
        if it.workload != workload:
            y, workload = y + step + 8, it.workload
            shapes.append(f'<text x="16" y="{y}" font-weight="bold">{workload}</text>')
        y += step
        length = longest * it.thousands_per_second / fastest
        colour = "#1f6feb" if LABELS[it.contender].startswith("txtrail") else "#9aa4af"
        ratio = f" ({it.ratio:.2f}&#215;)" if it.ratio and it.contender not in (*BASELINES, *OWN_BASELINES) else ""
        shapes += [
            f'<text x="{left - 8}" y="{y}" text-anchor="end">{LABELS[it.contender]}</text>',
            f'<rect x="{left}" y="{y - 13}" width="{length:.1f}" height="16" fill="{colour}"/>',
            f'<text x="{left + length + 6:.1f}" y="{y}">{it.thousands_per_second:.0f}{ratio}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y + step}" role="img"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            "<title>Replication speed by workload</title>",
            '<rect width="100%" height="100%" fill="#ffffff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
