from datetime import datetime

import pytest
import yaml

from tests.support.events import rules_with
from tests.support.router import load


def window(written):
    return load(f"{yaml.safe_dump(rules_with())}windows: {{w: {written}}}").file.windows["w"]


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("written", ["{from: 22:00, to: 07:00}", '{from: "22:00", to: "7:00"}'])
def test_a_window_runs_across_midnight_whether_its_times_are_quoted_or_not(written):
    night = window(written)
    inside = [night.contains(at(f"2026-01-12T{time}Z")) for time in ("21:59:59", "23:59:30", "06:59", "07:00")]
    assert inside == [False, True, True, False]


def test_a_night_belongs_to_the_day_on_which_it_began():
    weeknights = window("{days: mon-fri, from: 22:00, to: 07:00}")
    assert weeknights.contains(at("2026-01-17T03:00Z"))
    assert weeknights.next_open(at("2026-01-19T03:00Z")) == at("2026-01-19T22:00Z")


@pytest.mark.parametrize(
    ("start", "now", "opens"),
    [
        ("09:00", "2026-03-28T20:00+01:00", "2026-03-29T09:00+02:00"),
        ("02:30", "2026-03-29T01:00+01:00", "2026-03-29T03:00+02:00"),
        ("09:00", "2026-10-24T20:00+02:00", "2026-10-25T09:00+01:00"),
        ("02:30", "2026-10-25T01:00+02:00", "2026-10-25T02:30+02:00"),
    ],
)
def test_a_window_opens_by_the_wall_clock_on_daylight_saving_days(start, now, opens):
    assert window(f"{{from: {start}, to: 17:00, timezone: Europe/Berlin}}").next_open(at(now)) == at(opens)
