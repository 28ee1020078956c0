"""The set-up in docs/how-to/csi-sidecars.md."""

import textwrap

from elbowroom.kube import yamltext
from tests.support import chart

SOCKET = "/tmp/csi/csi.sock"


def _block(containing):
    text = chart.code_block("how-to/csi-sidecars.md", "yaml", containing)
    return yamltext.load_all(textwrap.dedent(text))[0]


VALUES, PATCH = _block("extraArgs"), _block("containers")
ARGUMENTS = {"operator": VALUES["operator"]["extraArgs"]} | {
    each["name"]: each["args"] for each in chart.pod_of(PATCH)["containers"]
}


def arguments(program, socket):
    return [each.replace(SOCKET, str(socket)) for each in ARGUMENTS[program]]
