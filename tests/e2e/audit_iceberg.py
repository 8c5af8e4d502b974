"""Looks at a lake in a folder with pyiceberg.

audit_iceberg.py FOLDER                  prints each file that is missing or unheld, and each wrong total
audit_iceberg.py FOLDER TABLE TAG        tags the table's current snapshot
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

ROW_TOTALS = ["total-records", "total-position-deletes", "total-equality-deletes"]


def faults(table: Table) -> Iterator[str]:
    held = set()
    for snapshot in table.snapshots():
        manifests = snapshot.manifests(table.io)
        files = [entry.data_file for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
        held |= {snapshot.manifest_list, *(it.manifest_path for it in manifests), *(it.file_path for it in files)}
        totals: Counter[str] = Counter()
        for file in files:
            totals[ROW_TOTALS[file.content]] += file.record_count
            totals["total-delete-files" if file.content else "total-data-files"] += 1
            totals["total-files-size"] += file.file_size_in_bytes
        for name, total in totals.items():
            if snapshot.summary is None or snapshot.summary[name] != str(total):
                yield f"wrong {name} in {snapshot.manifest_list}"
    paths = {Path(path.removeprefix("file://").removeprefix("file:")) for path in held}
    folder = Path(table.location().removeprefix("file://"))
    stored = {path for path in folder.rglob("*") if path.suffix in (".avro", ".parquet")}
    yield from (f"missing {path}" for path in paths - stored)
    yield from (f"unheld {path}" for path in stored - paths)


catalog = SqlCatalog("txtrail", uri=f"sqlite:///{sys.argv[1]}/catalog.db")
if len(sys.argv) > 2:
    table = catalog.load_table(sys.argv[2])
    table.manage_snapshots().create_tag(table.metadata.current_snapshot_id or 0, sys.argv[3]).commit()
else:
    for namespace in catalog.list_namespaces():
        for name in catalog.list_tables(namespace):
            for fault in faults(catalog.load_table(name)):
                print(fault)
