"""Declaring schedules, bad input, and cron lines at both clock changes."""

from datetime import UTC, datetime, timedelta

import pytest

from onward import App, Breaker, DefinitionError, InputError, Limit
from onward.flows.timetable import next_tick
from tests.support.cluster import ROOT


def ticks(cron, after, count):
    """Berlin's clocks go from 02:00 to 03:00 on 28 March 2027, and from 03:00 to 02:00 on 31 October."""
    tick, found = datetime.fromisoformat(after).replace(tzinfo=UTC), []
    for _ in range(count):
        tick = next_tick(cron, "Europe/Berlin", tick)
        found.append(f"{tick:%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("cron", "after", "in_utc"),
    [
        ("0 9 * * *", "2027-03-27", ["27 08:00", "28 07:00"]),
        ("30 2 * * *", "2027-03-27", ["27 01:30", "28 01:00", "29 00:30"]),
        ("0,30 2 * * *", "2027-03-28", ["28 01:00", "29 00:00"]),
        ("30 * * * *", "2027-03-28", ["28 00:30", "28 01:30", "28 02:30"]),
        ("30 2 * * *", "2027-10-30", ["30 00:30", "31 00:30", "01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:15", ["01 01:30"]),
        ("30 * * * *", "2027-10-31", ["31 00:30", "31 01:30", "31 02:30"]),
    ],
    ids=["keeps-local-time", "skipped", "two-skipped", "hourly-spring", "repeated", "second-pass", "hourly-autumn"],
)
def test_clock_changes(cron, after, in_utc):
    assert ticks(cron, after, len(in_utc)) == in_utc


@pytest.fixture
def app():
    app = App("timetable")

    @app.job()
    def report(days: int = 1) -> None: ...

    return app


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cron": "* * * *"}, r"five fields.*as in '30 6 \* \* MON-FRI'"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "@daily"}, "five fields"),
        ({"cron": None}, "five fields"),
        ({"cron": "61 * * * *"}, "has a bad minute.*as in"),
        ({"cron": "0 0 30 2 *"}, "has a bad day-of-month"),
        ({"cron": "0 0 */20 * MON#2"}, "never comes due"),
        ({"cron": "0 0 * * *", "zone": "Europe/Berlim"}, "zone 'Europe/Berlim' is unknown.*as in 'Europe/Berlin'"),
        ({"cron": "0 0 * * *", "zone": "Europe"}, "is unknown"),
        ({"cron": "0 0 * * *", "zone": "../x"}, "is unknown"),
        ({"cron": "0 0 * * *", "zone": 2}, "is unknown"),
        ({"every": "5m"}, "give seconds or a timedelta, as in"),
        ({"every": 0.01}, "0.1 seconds or more"),
        ({"every": timedelta(0)}, "above 0"),
        ({"every": 5, "zone": "UTC"}, "an interval has no zone"),
        ({"every": 5, "cron": "* * * * *"}, "either cron or every"),
        ({}, "either cron or every"),
        ({"evry": 5}, "no option 'evry'; the nearest is 'every'"),
        ({"every": 5, "overlap": True}, "'skip' or 'allow'"),
        ({"every": 5, "drill": "report"}, "either run.*or drill"),
        ({"every": 5, "run": print}, "either run.*or drill"),
        ({"every": 5, "given": {}}, "given is for a drill"),
        ({"every": 5, "priority": 10}, "0 .first. to 9"),
    ],
)
def test_a_bad_schedule_is_refused_where_it_is_written(app, options, said):
    with pytest.raises(DefinitionError, match=f"schedule 'nightly': .*{said}"):
        app.schedule("nightly", **{"run": "report"} | options)


def test_a_name_is_plain_and_used_once(app):
    app.schedule("nightly", run="report", every=5)
    with pytest.raises(DefinitionError, match="two schedules named 'nightly'"):
        app.schedule("nightly", run="report", every=6)
    with pytest.raises(DefinitionError, match="cannot name a schedule"):
        app.schedule("a|b", run="report", every=6)


@pytest.mark.parametrize(
    ("options", "said"),
    [({"run": "reprot"}, "the nearest is 'report'"), ({"run": "report", "input": {"days": "many"}}, "days")],
)
def test_loading_checks_the_target_and_its_input(app, options, said):
    app.schedule("nightly", every=5, **options)
    with pytest.raises(DefinitionError, match=f"schedule 'nightly': .*{said}"):
        app.load()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"[a]\nrun = 'report'\ncron = '* * *'", "schedule 'a': the cron line"),
        (b"every = 5", "outside a table"),
        (b"[a]\nrun = 'report'\nevery = '5'", "without quotes"),
        (b"app = 'shop.'", "cannot name an app"),
        (b"[a]\nrun = report", "line 2"),
        ("[a]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(app, tmp_path, monkeypatch, content, said):
    monkeypatch.setenv("ONWARD_POLICY_FILE", str(tmp_path / "policy.toml"))
    (tmp_path / "schedules.toml").write_bytes(content)
    with pytest.raises(DefinitionError, match=f"schedules.toml.*{said}"):
        app.schedules.read_file()


def test_a_slip_in_the_apps_name_is_no_other_app(app, tmp_path, monkeypatch):
    monkeypatch.setenv("ONWARD_POLICY_FILE", str(tmp_path / "policy.toml"))
    (tmp_path / "schedules.toml").write_text(f"app = '{app.name.upper()}'")
    with pytest.raises(DefinitionError, match=f"is spelled '{app.name}'"):
        app.schedules.read_file()


def test_the_file_of_another_app_is_passed_over(app, monkeypatch, caplog):
    monkeypatch.chdir(ROOT)
    app.schedules.read_file()
    assert app.schedules.compile() == [] and "passes it over" in caplog.text


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Limit(rate="20 per second"), "as in '20/s'"),
        (lambda: Limit(rate="0/s"), "as in '20/s'"),
        (lambda: Limit(rate=20), "as in '20/s'"),
        (lambda: Limit(), r"as in Limit\(concurrency=5"),
        (lambda: Limit(concurrency=0), "1 or more"),
        (lambda: Limit(concurrency=1, by="shop"), "as in by=lambda"),
        (lambda: Breaker(reset_after="30s"), "as in 30 or timedelta"),
    ],
)
def test_a_bad_limit_or_breaker_is_refused(make, said):
    with pytest.raises(DefinitionError, match=said):
        make()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"at": datetime(2030, 1, 1)}, "with a zone, as in"),
        ({"at": "2030-01-01T00:00Z"}, "with a zone, as in"),
        ({"delay": -1}, "0 or more.*as in 30"),
        ({"delay": "5m"}, "as in 30 or timedelta"),
        ({"delay": 1, "at": datetime(2030, 1, 1, tzinfo=UTC)}, "not both"),
        ({"priority": 10}, "'high', 'normal' or 'low'"),
    ],
)
def test_bad_submit_options_are_refused(app, options, said):
    with pytest.raises((InputError, DefinitionError), match=said):
        app.submit("report", 1, **options)
