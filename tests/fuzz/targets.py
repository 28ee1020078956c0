"""One function for each parser of ours. It takes any bytes, and raises only if it finds a fault."""

import asyncio
import contextlib
import ipaddress
import json
import math
from decimal import Decimal
from fractions import Fraction

import cyclopts
import msgspec

from elbowroom.cli import commands, options
from elbowroom.cluster import components
from elbowroom.headroom.model import durations
from elbowroom.importers import label_text
from elbowroom.ipam.model import controller_manager
from elbowroom.kube import documents, errors, manifests, quantity, replies, yamltext
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.selectors import LabelSelector, NodeSelector
from elbowroom.storage.agent import report
from elbowroom.storage.agent.lvm import Lvm

_SCALES = (
    *(("", 1), ("n", Fraction(1, 10**9)), ("m", Fraction(1, 1000)), ("k", 1000), ("E", 10**18)),
    *(("Ki", 2**10), ("Gi", 2**30), ("Ei", 2**60)),
    *((f"e{power}", Fraction(10) ** power) for power in (-1000, -250, -130, -3, 3, 130, 1000)),
)


def _text(data):
    return data.decode(errors="replace")


def quantities(data):
    with contextlib.suppress(errors.BadInput):
        quantity.parse(_text(data))
    # The fuzzer cannot see into a regular expression, so the bytes also spell a valid quantity.
    ending, point, *digits = data.ljust(3, b"\0")
    number = "".join("0123456789000099"[each % 16] for each in digits)
    number = f"{number[:point]}.{number[point:]}"
    suffix, scale = _SCALES[ending % len(_SCALES)]
    exact = Fraction(Decimal(number)) * scale
    whole = quantity.value(number + suffix)
    assert whole == min(math.ceil(exact), quantity.MAX) == -quantity.value(f"-{number}{suffix}")
    assert quantity.milli(number + suffix) == min(math.ceil(exact * 1000), quantity.MAX * 1000)
    assert quantity.value(quantity.binary(whole)) == whole


def selectors(data):
    labels = {"a": "1", "b": "", "c": "x"}
    with contextlib.suppress(errors.BadInput):
        selector = label_text.parse(_text(data))
        if not list(selector.problems("")):
            again = label_text.parse(",".join(map(str, selector.requirements)))
            assert again.matches(labels) == selector.matches(labels)
    for kind, subject in ((LabelSelector, (labels,)), (NodeSelector, ("n", labels))):
        with contextlib.suppress(msgspec.DecodeError):
            selector = msgspec.json.decode(_text(data), type=kind)
            list(selector.problems(""))
            selector.matches(*subject)


def cidrs(data):
    text = _text(data)
    for block in parse_list(text):
        network = ipaddress.ip_network(str(block))
        assert (int(network.network_address), network.num_addresses) == (block.start, block.size)
        assert Block.parse(str(block)) == block


def yaml_documents(data):
    with contextlib.suppress(errors.BadInput):
        manifests.parse(data)
    with contextlib.suppress(errors.BadInput):
        values = documents.parse(data)
        json.dumps(values)
        yamltext.dump_all(values)


def watch_frames(data):
    with contextlib.suppress(errors.Failure):
        replies.peek_token(data)
        replies.listing(data, ALL_PODS)
    try:
        pod = replies.watch_event(data, ALL_PODS).object
    except errors.Failure:
        return
    if pod and not isinstance(pod, replies.Unreadable):
        pod.compact()
        with contextlib.suppress(errors.BadInput):
            float(sum(effective_requests(pod).values()))


def read_lvm_report(text):
    class Host:
        async def run(self, *command, **options):
            return text

    return asyncio.run(Lvm(Host()).report())


def lvm_reports(data):
    with contextlib.suppress(errors.Failure):
        read_lvm_report(_text(data))


def flags(data):
    """Parse the text as flags. No command runs."""
    text = _text(data)
    words = text.split(" ")
    for parse in (
        lambda: controller_manager.family_ranges_of(components.parse_flags(words)),
        lambda: options.pairs("--label", "KEY=VALUE", tuple(words)),
        lambda: options.host_and_port("--listen", text),
        lambda: durations.formatted(durations.seconds(text)),
    ):
        with contextlib.suppress(errors.BadInput):
            parse()
    try:
        commands.app.parse_args(
            commands._command_first(words), print_error=False, exit_on_error=False
        )
    except cyclopts.CycloptsError as error:
        str(error)


def _lvm_report():
    def volume(name, attributes, parent="", pool=""):
        row = dict.fromkeys(report.COLUMNS["lv"].split(","), "")
        names = {"lv_name": name, "lv_uuid": name, "lv_parent": parent, "pool_lv": pool}
        return row | names | {"lv_attr": attributes, "lv_size": "8", "data_percent": "1.5"}

    def segment(name, kind):
        row = dict.fromkeys(report.COLUMNS["seg"].split(","), "0")
        return row | {"lv_uuid": name, "segtype": kind, "seg_pe_ranges": "/a:0-1"}

    section = {
        "vg": [{"vg_name": "g", "vg_size": "64", "vg_extent_size": "4"}],
        "pv": [{"pv_name": "/a", "pv_uuid": "a", "pv_size": "9", "pv_free": "4", "pv_attr": "a--"}],
        "lv": [
            volume("p", "twi-aotz--"),
            volume("t", "Vwi-a-tz--", pool="p"),
            volume("m", "rwi-a-r---"),
            volume("[i]", "iwi-aor---", parent="m"),
        ],
        "seg": [*map(segment, ("p", "t", "m", "[i]"), ("thin-pool", "thin", "raid1", "linear"))],
    }
    return json.dumps({"report": [section]})


_POD = (
    '{"metadata":{"name":"a","resourceVersion":"1","creationTimestamp":"2026-01-01T00:00:00Z",'
    '"labels":null},"spec":{"containers":[{"resources":{"requests":{"cpu":"1e3"}}}]},"x":[[]]}'
)
# Valid inputs, for the fuzzer to start from.
SEEDS = {
    selectors: [
        "a=1,b!=x,c in (x, y),!d,e",
        '{"matchLabels":{"a":"1"},"matchExpressions":[{"key":"a","operator":"In","values":["1"]}]}',
        '{"nodeSelectorTerms":[{"matchExpressions":[{"key":"a","operator":"Gt","values":["0"]}]}]}',
    ],
    cidrs: ["10.0.0.0/8,fd00::/48", "::ffff:1.2.3.4/120 010.1.1.1"],
    flags: [
        "plan --add-nodes 3 --like=a -o json --from a",
        "operator --parts=disks,nodes --listen [::1]:80 --lease-seconds 5",
        "--cluster-cidr=10.0.0.0/8,fd00::/48 --node-cidr-mask-size-ipv4 24",
        "1h30m1.5s",
        ":8080",
    ],
    quantities: ["1.5Gi", "-12e-3", "100m", "+.5E"],
    lvm_reports: [_lvm_report()],
    yaml_documents: [
        "apiVersion: v1\nkind: A\nmetadata: &m {name: a}\nb: {<<: *m, c: [0x1f, 1e3, y, ~]}\n---\n",
        "a: !!set {b}\nc: !!binary YQ==\nd: !!int '1'\n? [e]\n: !!omap [f: 1]\ng: |\n  h\n",
        '{"apiVersion":"v1","kind":"NodeList","items":[{"metadata":{"name":"\\u00e9"}}]} {"a":1}',
    ],
    watch_frames: [
        f'{{"type":"ADDED","object":{_POD}}}',
        f'{{"metadata":{{"resourceVersion":"1","continue":"a"}},"items":[{_POD}]}}',
        '{"type":"ERROR","object":{"code":410,"message":"a","details":{"causes":[{}]}}}',
        '{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"2"}}}',
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
