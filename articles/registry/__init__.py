"""Decode Avro, Protobuf and JSON Schema messages using a Schema Registry."""
