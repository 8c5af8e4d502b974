"""Prints a topic of one partition, as Confluent's client reads it: read_avro.py BROKERS REGISTRY TOPIC.

Each record is a line of JSON, with its value both as written and as a reader with the subject's last schema sees it.
"""

import contextlib
import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro.read import SchemaResolutionError

brokers, url, topic = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
as_written = AvroDeserializer(registry)
as_latest = AvroDeserializer(registry, registry.get_latest_version(f"{topic}-value").schema.schema_str)
of_key, of_value = (SerializationContext(topic, field) for field in (MessageField.KEY, MessageField.VALUE))

consumer = Consumer({"bootstrap.servers": brokers, "group.id": "tests", "enable.partition.eof": True})
consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
while (message := consumer.poll(60)) is not None and message.error() is None:
    record = {"key": as_written(message.key(), of_key), "value": as_written(message.value(), of_value)}
    # A change of type may have been forced on the registry.
    with contextlib.suppress(SchemaResolutionError):
        record["latest"] = as_latest(message.value(), of_value)
    print(json.dumps(record, default=repr))
if message is None or (error := message.error()) is None or error.code() != KafkaError._PARTITION_EOF:
    sys.exit("the topic was not read to its end")
