"""The pages, in Chromium."""

import os
import shutil

import pytest
from selenium import webdriver

from elbowroom.reports.doctor.finding import Diagnosis, Finding
from elbowroom.reports.html import render
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from tests.support.headroom import ZONE, headroom, machine
from tests.support.ranges import pod_range
from tests.support.walls import busy_cluster, group, history_of, snapshot, storage_class

pytestmark = pytest.mark.root

HOSTILE = "\"'></title></svg></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&lt;"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --disable-dev-shm-usage"
)
LEAST_CONTRAST = """
const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(x => x / 255)
    .map(x => x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4)
    .reduce((sum, x, i) => sum + x * [0.2126, 0.7152, 0.0722][i], 0.05);
const ground = at => light(getComputedStyle(at.closest('.card, body')).backgroundColor);
const ratios = [...document.querySelectorAll('h1, h3, p, b, .share, .tag, .axis, summary')]
    .map(at => light(getComputedStyle(at).color) / ground(at));
return [ground(document.body), Math.min(...ratios.map(x => Math.max(x, 1 / x)))];
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def show(browser, folder, page):
    file = folder / "page.html"
    file.write_text(page, encoding="utf-8")
    browser.get(file.as_uri())


def emulate(browser, width, scheme="light"):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def value(browser, expression):
    return browser.execute_script(f"return {expression}")


def overflows(browser):
    return value(browser, "document.documentElement.scrollWidth > window.innerWidth")


def test_5000_nodes_are_readable_in_light_and_dark_and_on_a_phone(browser, tmp_path):
    show(browser, tmp_path, render.status_page(snapshot(*busy_cluster(5000, spare_ranges=10))))
    assert browser.find_element("css selector", "h1").text.startswith("3,232 more nodes fit before")
    for width, scheme in ((1280, "light"), (1280, "dark"), (360, "dark")):
        emulate(browser, width, scheme)
        ground, contrast = browser.execute_script(LEAST_CONTRAST)
        assert (ground > 0.5, contrast >= 4.5, overflows(browser)) == (
            scheme == "light",
            True,
            False,
        )
        assert value(browser, "document.body.scrollHeight") < (3600 if width > 1000 else 6000)
    for section in ("trends", "ranges", "disks"):
        assert browser.find_element("css selector", f"#{section} figure svg").size["height"] > 0
    last = browser.find_element("css selector", "#disks details tr:last-child")
    assert not last.is_displayed()
    browser.find_element("css selector", "#disks summary").click()
    assert last.is_displayed()
    assert value(browser, "performance.getEntriesByType('resource').length") == 0
    assert not browser.get_log("browser")


def test_hostile_names_and_messages_stay_text(browser, tmp_path):
    name = HOSTILE + "\u202e" + "x" * 200
    node = machine(1, annotations={"capacity.topolvm.io/00default": "1"})
    node["metadata"] |= {"name": name, "labels": {ZONE: name}}
    trouble = {"type": "Ready", "status": "False", "reason": name, "message": name}
    objects = [
        pod_range(name, "10.0.0.0/20 by 24"),
        storage_class(name, "topolvm.io"),
        group(name, 0, 1, conditions=[trouble]),
        headroom({"replicas": 1}, name, spreadBy=ZONE),
    ]
    for each in objects:
        each["metadata"]["resourceVersion"] = "1"
    seen = snapshot(node, *objects, history_of({f"nodes/{name}": range(9)}))
    texts = {key: [name] for key in ("steps", "notes", "not_modelled", "unknown")}
    shares = [NodePlacement(name, 1, "cpu", name, name)]
    plan = PlanReport(summary=name, fits=False, wanted=2, count=1, fix=name, nodes=shares, **texts)
    diagnosis = Diagnosis([Finding(name, "error", name, name, name)], [name])
    emulate(browser, 360)
    for page, section in (
        (render.status_page(seen), "ranges"),
        (render.doctor_page(seen, diagnosis), "findings"),
        (render.plan_page(seen, plan), "fix"),
    ):
        show(browser, tmp_path, page)
        assert not browser.find_elements("css selector", "img, script, [onerror]")
        for each in (section, "notices", "walls", "nodes", "trends", "disks", "headroom"):
            assert f"{HOSTILE}?xxx" in browser.find_element("id", each).text, each
        assert not overflows(browser)
