"""The public names are documented, in the source and in docs/api.md."""

import inspect
import re
from contextlib import nullcontext
from functools import cached_property

import pytest

import onward
from onward.testing import Kit
from tests.support.cluster import ROOT

PAGE = (ROOT / "docs/api.md").read_text()
APP = onward.App("reference")
PARTS = ("dead_letters", "policy", "schedules", "drills", "runs", "overview")
PUBLIC = {name: getattr(onward, name) for name in onward.__all__} | {
    f"app.{part}": type(getattr(APP, part)) for part in PARTS
}


def undocumented(public):
    """A docstring that is inherited, or that `dataclass` made up, does not count."""
    missing = [] if public.__doc__ and not re.match(r"\w+\(", public.__doc__) else ["itself"]
    for owner in public.__mro__ if inspect.isclass(public) else ():
        for name, member in vars(owner).items() if owner.__module__.startswith("onward.") else ():
            is_code = inspect.isroutine(member) or isinstance(member, property | cached_property)
            if is_code and not name.startswith("_") and not member.__doc__:
                missing.append(name)
    return missing


def test_every_public_name_and_member_has_a_docstring():
    assert {name: missing for name, public in PUBLIC.items() if (missing := undocumented(public))} == {}


def test_a_missing_docstring_would_be_noticed():
    bare = type("Bare", (onward.Retry,), {"__module__": "onward.bare", "method": lambda self: None})
    assert undocumented(bare) == ["itself", "method"]


def test_every_public_name_is_in_the_reference():
    assert [name for name in onward.__all__ if not re.search(rf"`@?{name}\b", PAGE)] == []


@pytest.mark.parametrize("part", PARTS)
def test_the_methods_in_the_reference_exist(part):
    (methods,) = re.findall(rf"^\| `{part}` \| (.*)", PAGE, re.MULTILINE)
    assert [name for name in re.findall(r"`(\w+)\(", methods) if not hasattr(getattr(APP, part), name)] == []


def unlisted(thing, section):
    """The public attributes that no table names in a section of the reference."""
    text = PAGE.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    return [name for name in dir(thing) if not name.startswith("_") and not re.search(rf"`@?{name}\b", text)]


def test_a_report_shows_only_what_the_reference_does():
    app = onward.App("shown")

    @app.job()
    def ping() -> int:
        return 1

    with Kit(app):
        report = ping.submit().wait()
        assert unlisted(report, "Submitting and reading") == []
        assert unlisted(report.steps["ping"], "Submitting and reading") == []


def test_a_step_and_a_hook_see_only_the_documented_context():
    app, seen = onward.App("inside"), []
    app.around_attempt(lambda context: nullcontext(seen.append(context)))

    @app.job()
    def ping() -> None:
        seen.append(onward.context())

    with Kit(app):
        run_id = ping.submit().wait().run_id
    in_hook, in_step = seen
    assert in_hook == in_step and in_step.run_id == run_id
    assert unlisted(in_step, "Inside a step") == []


def test_an_app_shows_only_what_the_reference_does():
    assert set(unlisted(APP, "App")) & set(unlisted(APP, "Operating")) == set()
