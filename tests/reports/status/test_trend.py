import json
import random
from datetime import date, timedelta

import pytest

from elbowroom.reports import history
from elbowroom.reports.status import trend

TODAY = date(2030, 6, 30)


def trend_of(amounts, ends=0):
    ages = enumerate(reversed(list(amounts)), ends)
    return trend.of({TODAY - timedelta(age): x for age, x in ages if x is not None}, TODAY)


@pytest.mark.parametrize(
    ("amounts", "rate"),
    [
        (range(0, 14, 2), 2),
        ([0, 2, 4, 900, 8, 10, 12, 14, 0, 18, 20, 22, 24, 26], 2),
        ([0, 2, None, None, 8, 10, 12, None, 16, 18], 2),
        ([day // 5 for day in range(30)], 0.2),
        ([100 + day - 20 * (day % 7 > 4) for day in range(30)], 1),
        ([*range(0, 6000, 100), *range(6000, 6030)], 1),
    ],
    ids=["steady", "odd days", "gaps", "a node every five days", "weekends", "only a month counts"],
)
def test_the_rate(amounts, rate):
    assert trend_of(amounts).per_day == pytest.approx(rate, rel=0.05)


@pytest.mark.parametrize(
    ("amounts", "ends", "reason"),
    [
        (range(6), 0, "the history has 6 of the 7 days that it needs"),
        (range(20), 8, "the history ends on 2030-06-22"),
        ([5] * 30, 0, trend.NOT_RISING),
        (range(30, 0, -1), 0, trend.NOT_RISING),
        ([5] * 25 + [50] * 5, 0, trend.NOT_RISING),
    ],
)
def test_no_rate_is_guessed(amounts, ends, reason):
    assert trend_of(amounts, ends) == (None, reason)


def test_noise_seldom_passes_for_a_trend():
    rng = random.Random(1)
    rates = [trend_of(rng.randrange(900, 1100) for _ in range(14)).per_day for _ in range(400)]
    assert sum(rate is not None for rate in rates) < 400 * 0.08


@pytest.mark.parametrize(("gauges", "days"), [(3, history.KEPT_DAYS), (500, 9)])
def test_the_history_is_bounded_and_keeps_the_latest_days(gauges, days):
    figures = {f"disk/{number:0253}": (2**60, 2**70) for number in range(gauges)}
    past = history.History({TODAY - timedelta(age): figures for age in range(1, 200)})
    past.days.update({day: dict(list(figures.items())[:100]) for day in past.days})
    data = history.with_day(past, TODAY, figures)
    assert len(json.dumps(data)) < history.MAX_BYTES * 1.1
    kept = history.parse(data, TODAY).days
    assert (max(kept), len(kept)) == (TODAY, pytest.approx(days, abs=1))


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"a": 1}', '{"a": [-1, 1]}', '{"a": [1e999, 1]}', f'{{"a": [{"9" * 400}, 1]}}'],
)
def test_a_damaged_day_is_passed_over(text):
    good = '{"a": [1, null]}'
    data = {"2030-06-01": good, "2030-06-02": text, "2030-02-31": good, "2031-01-01": good}
    found = history.parse(data, TODAY)
    assert (found.used("a"), found.damaged) == ({date(2030, 6, 1): 1}, ("2030-02-31", "2030-06-02"))
