"""Prints the files below a folder that hold a text, however they are compressed: search_iceberg.py FOLDER TEXT.

It reads every file, whether a snapshot has it or not. A file's bounds count too, so the text should be short.
"""

import gzip
import io
import sys
from pathlib import Path
from typing import Any

import fastavro
import pyarrow.parquet  # type: ignore[import-untyped]


def flatten(value: Any) -> bytes:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return b"|".join(flatten(item) for item in value)
    return unpack(value) if isinstance(value, bytes) else str(value).encode()


def unpack(data: bytes) -> bytes:
    if data.startswith(b"PAR1"):
        return data + flatten(pyarrow.parquet.read_table(io.BytesIO(data), use_threads=False).to_pylist())
    if data.startswith(b"Obj\x01"):
        return data + flatten(list(fastavro.reader(io.BytesIO(data))))
    return unpack(gzip.decompress(data)) if data.startswith(b"\x1f\x8b\x08") else data


folder, text = Path(sys.argv[1]), sys.argv[2].encode()
for path in sorted(path for path in folder.rglob("*") if path.is_file()):
    contents = unpack(path.read_bytes())
    if text in contents or text.hex().encode() in contents.lower():
        print(path.relative_to(folder))
