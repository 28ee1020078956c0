from elbowroom.kube import tasks
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.objects.cluster import CONFIG_MAPS, EVENTS
from elbowroom.kube.objects.pod import PODS
from tests.support.waiting import eventually


async def sent_events(cluster, recorder, count):
    """Run the recorder until the API server has `count` Events, and return them in order."""

    async def stored():
        events = [each for each in await cluster.all(EVENTS) if each.reason.startswith("Test")]
        return len(events) >= count and sorted(events, key=lambda each: each.version)

    async with tasks.background(recorder.run()):
        return await eventually(stored)


async def test_repeats_and_floods_are_dropped_for_five_minutes(cluster, add):
    noisy, last, now = await add("noisy"), await add("last"), [0]
    events = Recorder(cluster.client, "test", clock=lambda: now[0])
    for number in range(100):
        events.warning(CONFIG_MAPS, noisy, "Noise", f"message {number // 2}")
    now[0] = 301
    for _ in range(2):
        events.warning(CONFIG_MAPS, noisy, "Noise", "message 0")
    events.warning(CONFIG_MAPS, last, "Long", "é" * 5000)
    async with tasks.background(events.run()):
        assert (await cluster.event("last", "Long")).message == "é" * 512
    said = [each.message for each in await cluster.all(EVENTS) if each.reason == "Noise"]
    assert sorted(said) == sorted(f"message {number}" for number in [0, *range(25)])
    assert "message 24" in (await cluster.kubectl("describe", "configmap", "noisy")).out


async def test_a_warning_is_not_repeated_for_a_new_figure_of_the_same_cause(cluster, add):
    subject, events = await add("a"), Recorder(cluster.client, "test", clock=lambda: 0)
    for message, cause in (("2 CPU free", "cpu"), ("1 CPU free", "cpu"), ("cordoned", "placement")):
        events.warning(CONFIG_MAPS, subject, "TestBlocked", message, cause=cause)
    said = [each.message for each in await sent_events(cluster, events, 2)]
    assert said == ["2 CPU free", "cordoned"]


async def test_normal_events_do_not_use_up_an_objects_rate_limit_for_warnings(cluster, add):
    subject, events = await add("a"), Recorder(cluster.client, "test", clock=lambda: 0)
    for number in range(100):
        events.normal(CONFIG_MAPS, subject, "TestRoll", f"node {number}")
    events.warning(CONFIG_MAPS, subject, "TestFailure", "no capacity")
    types = [each.type for each in await sent_events(cluster, events, 26)]
    assert types == ["Normal", "Warning", *["Normal"] * 24]


async def test_warnings_on_many_pods_neither_drop_nor_delay_nor_repeat_those_of_other_kinds(
    cluster, add, monkeypatch
):
    monkeypatch.setattr("elbowroom.kube.events._MAX_PER_BUDGET", 10)
    subject, events = await add("a"), Recorder(cluster.client, "test", clock=lambda: 0)
    events.warning(CONFIG_MAPS, subject, "TestBefore", "recorded twice, sent once")
    for number in range(100):
        pod = Object(ObjectMeta(f"pod-{number}", "default", f"uid-{number}"))
        events.warning(PODS, pod, "TestPod", "does not fit")
    events.warning(CONFIG_MAPS, subject, "TestBefore", "recorded twice, sent once")
    events.warning(CONFIG_MAPS, subject, "TestAfter", "recorded while the pods' queue is full")
    reasons = [each.reason for each in await sent_events(cluster, events, 12)]
    assert reasons == ["TestBefore", "TestPod", "TestAfter", *["TestPod"] * 9]
