"""Prints the changes in log messages, knowing nothing of txtrail but its Avro schema.

usage: read_log.py SCHEMA MESSAGE_FILE...
"""

import io
import sys
from pathlib import Path
from typing import Any

import avro.io
import avro.schema

SINGLE_OBJECT_MARKER = b"\xc3\x01"


def decode(schema: avro.schema.Schema, payload: bytes) -> Any:
    assert isinstance(schema, avro.schema.RecordSchema)
    header = SINGLE_OBJECT_MARKER + schema.fingerprint()
    assert payload.startswith(header), f"the header is {payload[: len(header)].hex()}, not {header.hex()}"
    body = io.BytesIO(payload[len(header) :])
    message = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(body))
    assert not body.read(), "bytes follow the message"
    return message


def main() -> None:
    schema = avro.schema.parse(Path(sys.argv[1]).read_text(encoding="utf-8"))
    messages = [decode(schema, Path(file).read_bytes()) for file in sys.argv[2:]]
    sequences = [message["sequence"] for message in messages]
    assert sequences == list(range(1, len(messages) + 1)), f"the sequence has a gap: {sequences}"
    for message in messages:
        for operation in message["operations"]:
            if "kind" in operation:
                print(message["transaction_id"] or "-", operation["kind"], operation["old"], operation["new"])


if __name__ == "__main__":
    main()
