"""Generates the structural OpenAPI schema of a struct, in the dialect that CRDs accept."""

from collections.abc import Iterator

from msgspec import inspect

from elbowroom.kube.meta import Json, ObjectMeta

_SCALARS: dict[type[inspect.Type], Json] = {
    inspect.BoolType: {"type": "boolean"},
    inspect.DateTimeType: {"type": "string", "format": "date-time"},
    inspect.FloatType: {"type": "number"},
    inspect.IntType: {"type": "integer", "format": "int64"},
    inspect.StrType: {"type": "string"},
}


def schema_of(struct: type) -> Json:
    return _schema(inspect.type_info(struct))


def unknown_fields(value: object, schema: Json, path: str) -> Iterator[str]:
    """Yield the path of each field in `value` that the schema does not name."""
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from unknown_fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and "properties" in schema:
        for name, item in value.items():
            if name in schema["properties"]:
                yield from unknown_fields(item, schema["properties"][name], f"{path}.{name}")
            else:
                yield f"{path}.{name}"


def _schema(info: inspect.Type) -> Json:
    match info:
        case inspect.Metadata():
            return _schema(info.type) | (info.extra_json_schema or {})
        case inspect.StructType(cls=cls) if cls is ObjectMeta:
            return {"type": "object"}
        case inspect.StructType():
            return _struct(info)
        case inspect.UnionType():
            return _union(info)
        case inspect.ListType() | inspect.VarTupleType():
            return {"type": "array", "items": _schema(info.item_type)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case inspect.LiteralType(values=values) if all(isinstance(each, str) for each in values):
            return {"type": "string", "enum": list(values)}
    if type(info) not in _SCALARS:
        raise TypeError(f"a CRD cannot describe {info}")
    return dict(_SCALARS[type(info)])


def _struct(info: inspect.StructType) -> Json:
    properties = {field.encode_name: _schema(field.type) for field in info.fields}
    required = [field.encode_name for field in info.fields if field.required]
    schema: Json = {"type": "object", "properties": properties}
    return schema | ({"required": required} if required else {})


def _union(info: inspect.UnionType) -> Json:
    members = [each for each in info.types if not isinstance(each, inspect.NoneType)]
    if len(members) == 1:
        return _schema(members[0])
    if {type(each) for each in members} - {inspect.FloatType} == {inspect.IntType, inspect.StrType}:
        return {"x-kubernetes-int-or-string": True}
    raise TypeError(f"a CRD cannot describe {info}")
