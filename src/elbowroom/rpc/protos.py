"""Protocol buffer classes from a short table, so that nothing is generated at build time."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# An enum has the wire form of an int32.
_SCALARS = {
    "string": _Field.TYPE_STRING,
    "bytes": _Field.TYPE_BYTES,
    "bool": _Field.TYPE_BOOL,
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
}


class Package:
    """`messages` maps a name to `NUMBER NAME TYPE, ...`. A type is a scalar, a message, `map`
    or `[TYPE]`, and a string if left out. A message that is not listed has no field that we read.
    """

    def __init__(self, name: str, messages: Mapping[str, str]) -> None:
        self.name = name
        file = descriptor_pb2.FileDescriptorProto(
            name=f"{name}.proto", package=name, syntax="proto3"
        )
        for message_name, fields in {**messages, "Empty": ""}.items():
            message = file.message_type.add(name=message_name)
            for field in filter(str.strip, fields.split(",")):
                self._add_field(message, *field.split())
        pool = descriptor_pool.DescriptorPool()
        described = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
        self._classes = {
            key: message_factory.GetMessageClass(each) for key, each in described.items()
        }

    def __getitem__(self, message: str) -> Any:
        return self._classes.get(message, self._classes["Empty"])

    def _add_field(self, message: Any, number: str, name: str, type: str = "string") -> None:
        repeated = type == "map" or type.startswith("[")
        type = type.strip("[]")
        if type == "map":
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
            entry.options.map_entry = True
            self._add_field(entry, "1", "key")
            self._add_field(entry, "2", "value")
            type = f"{message.name}.{entry.name}"
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=int(number), label=label)
        field.type = _SCALARS.get(type, _Field.TYPE_MESSAGE)
        if type not in _SCALARS:
            field.type_name = f".{self.name}.{type}"
