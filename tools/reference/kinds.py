"""Generates the page of kinds from their CRDs."""

from elbowroom.api.common import GROUP, VERSION
from elbowroom.api.crds import all_crds
from tools.reference.markdown import code, codes, prose, table

_HEADS = ("Field", "Type", "Meaning", "Limits")
_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minItems": "{} or more items",
    "maxItems": "up to {} items",
    "maxProperties": "up to {} entries",
    "maxLength": "up to {} characters",
    "default": "by default `{}`",
}


def blocks():
    crds = all_crds()
    yield "# Kinds"
    yield (
        f"All are in `{GROUP}/{VERSION}`, and `kubectl get elbowroom` lists them."
        " `kubectl explain` has the same text, with the patterns of names and quantities."
        " A limit in quotation marks is what the API server says when it refuses a value."
    )
    names = [crd["spec"]["names"]["kind"] for crd in crds]
    yield " · ".join(f"[{name}](#{name.lower()})" for name in names)
    # A type that has been described once is referred to, not repeated.
    described = {}
    for name, crd in zip(names, crds, strict=True):
        [version] = crd["spec"]["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        columns = [column["name"] for column in version["additionalPrinterColumns"]]
        yield f"## {name}"
        yield prose(schema["description"])
        yield (
            f"Resource: `{crd['spec']['names']['plural']}`. Scope: {crd['spec']['scope']}."
            f" Subresources: {codes(version['subresources'])}. Columns: {', '.join(columns)}."
        )
        fields = {
            x: schema["properties"][x] for x in ("spec", "status") if x in schema["properties"]
        }
        yield table(_HEADS, _rows(name, "", schema | {"properties": fields}, described))


def _rows(kind, prefix, schema, described):
    for name, field in schema.get("properties", {}).items():
        inner, path = field, prefix + name
        while deeper := inner.get("items") or inner.get("additionalProperties"):
            inner, path = deeper, path + ("[]" if "items" in inner else ".*")
        meaning = field.get("description", "")
        limits = ["required"] if name in schema.get("required", ()) else []
        limits += _limits(field)
        if inner is not field:
            limits += [f"each: {limit}" for limit in _limits(inner)]
        first = kind, path
        if "properties" in inner:
            first = described.setdefault(repr(inner["properties"]), first)
        if first != (kind, path):
            meaning += f" Its fields are those of {first[0]}'s `{first[1]}`."
        yield code(prefix + name), _type(field), meaning, "; ".join(limits)
        if first == (kind, path):
            yield from _rows(kind, f"{path}.", inner, described)


def _type(field):
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    if field.get("format") == "date-time":
        return "time"
    return field.get("type", "integer or string")


def _limits(field):
    limits = [f"one of {codes(field['enum'])}"] if "enum" in field else []
    limits += [text.format(field[key]) for key, text in _BOUNDS.items() if key in field]
    for rule in field.get("x-kubernetes-validations", ()):
        refusal = f"{rule.get('fieldPath', '')} {rule['message']}".lstrip(". ")
        limits.append(f'"{refusal}"')
    return limits
