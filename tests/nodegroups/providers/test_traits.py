import ast
from pathlib import Path

import elbowroom
from elbowroom.api.nodegroup import NodeGroupSpec

SOURCE = Path(elbowroom.__file__).parent
PROVIDERS = SOURCE / "nodegroups" / "providers"
PROVIDER_FIELDS = {"cloudstack", "cks", "cluster_api"}


def test_only_the_providers_read_the_field_that_selects_a_provider():
    assert set(NodeGroupSpec.__struct_fields__) >= PROVIDER_FIELDS
    readers = {
        file
        for file in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in PROVIDER_FIELDS
    }
    assert PROVIDERS / "traits.py" in readers
    assert [file for file in readers if not file.is_relative_to(PROVIDERS)] == []
