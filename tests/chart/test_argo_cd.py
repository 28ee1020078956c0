"""What the Argo CD guide relies on. Argo CD itself does not run here."""

import re

import pytest

from elbowroom.api.nodegroup_status import IN_PROGRESS_REASONS
from elbowroom.kube import yamltext
from tests.support import chart

GUIDE = "how-to/argo-cd.md"


def test_the_health_check_knows_each_reason_of_work_in_progress():
    working = re.findall(r"(\w+) = true", chart.code_block(GUIDE, "yaml", "health.lua"))
    assert [each for each in IN_PROGRESS_REASONS if each not in working] == []


@pytest.mark.api
async def test_the_guides_values_render_no_field_that_the_operator_writes():
    [application] = yamltext.load_all(chart.code_block(GUIDE, "yaml", "path: charts/elbowroom"))
    objects = await chart.render(values=application["spec"]["source"]["helm"]["valuesObject"])
    [hook] = objects["MutatingWebhookConfiguration/elbowroom"]["webhooks"]
    assert "caBundle" not in hook["clientConfig"]
    assert not {"data", "stringData"} & objects["Secret/elbowroom-authority"].keys()
