"""The manual's examples run, its commands parse, and its links lead somewhere.

A page's Python blocks are joined into one module. It must import without Redis and load its apps. Its `main()` is
called with a worker running, and its `test_*` functions are run by pytest.
"""

import os
import re
import shlex
import subprocess
import sys
from itertools import dropwhile, groupby
from pathlib import Path

import click
import pytest

from onward import App
from onward.cli import main as cli
from tests.support.cluster import Cluster

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

LOAD = """
import sys, example, onward
apps = {name: value for name, value in vars(example).items() if isinstance(value, onward.App)}
for app in apps.values():
    app.load()
open("apps", "w").write(" ".join(apps))
"""
CALL_MAIN = """
import asyncio, inspect, example
if inspect.iscoroutine(result := example.main()):
    asyncio.run(result)
"""


def blocks(page, *languages):
    found = FENCED.findall(page.read_text())
    return [re.sub(f"(?m)^{indent}", "", text) for indent, language, text in found if language in languages]


def prose(page):
    return FENCED.sub("", page.read_text())


def each_page(wanted):
    return pytest.mark.parametrize("page", [page for page in PAGES if wanted(page)], ids=lambda page: page.name)


def python(folder, env, *args):
    done = subprocess.run([sys.executable, *args], cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@each_page(lambda page: blocks(page, "python"))
def test_the_python_runs(page, tmp_path):
    source = "\n\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(source)
    env = {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}
    env["PYTHONPATH"] = str(ROOT)
    printed = python(tmp_path, env, "-c", LOAD)
    assert printed in "".join(blocks(page, "text")), "the page does not show what its example prints"
    if re.search(r"^def test_", source, re.MULTILINE):
        python(tmp_path, env, "-m", "pytest", "-q", "-p", "no:cacheprovider", "example.py")
    if re.search(r"^(async )?def main\(", source, re.MULTILINE):
        apps = (tmp_path / "apps").read_text().split()
        with Cluster(App("docs"), "example:app", tmp_path) as cluster:
            for name in apps:
                cluster.start_worker(2, env={"ONWARD_APP": f"example:{name}"})
            python(tmp_path, cluster.env, "-c", CALL_MAIN)


def commands_in(script):
    """The arguments of each call of `onward`."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"\bonward\b", line):
            continue
        lexer = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, part in groupby(lexer, key=lambda word: bool(re.fullmatch(r"[();<>|&]+", word))):
            words = list(dropwhile(lambda word: re.match(r"[A-Z_]+=", word), part))
            start = next((at for at, word in enumerate(words) if Path(word).name == "onward"), None)
            if start == 0 or (start and words[start - 1] == "-m") or (start and {"exec", "run"} & {*words[:start]}):
                yield words[start + 1 :]


def parse(command, args, parent=None):
    """Raise click's error for a wrong command, option, choice or number of arguments. Nothing is called."""
    context = click.Context(command, parent, **command.context_settings)
    values, rest, _ = command.make_parser(context).parse_args(list(args))
    if values.keys() & {"help", "version"}:
        return
    for param in command.params:
        value = values.get(param.name)
        if param.required and not param.envvar and param.value_is_missing(value):
            raise click.MissingParameter(ctx=context, param=param)
        if isinstance(param.type, click.Choice) and isinstance(value, str):
            param.type.convert(value, param, context)
    if isinstance(command, click.Group) and rest:
        _, below, rest = command.resolve_command(context, rest)
        parse(below, rest, context)
    elif rest:
        raise click.UsageError(f"unexpected arguments: {rest}")


def commands_of(page):
    return [args for script in blocks(page, "sh", "bash", "console") for args in commands_in(script)]


@each_page(commands_of)
def test_the_commands_parse(page):
    refused = []
    for args in commands_of(page):
        try:
            parse(cli, args)
        except click.UsageError as error:
            refused.append(f"onward {shlex.join(args)}: {error.format_message()}")
    assert not refused, "\n".join(refused)


@pytest.mark.parametrize(
    "line", ["onward wroker", "A=1 onward worker --nope | cat", "onward worker -P x", "onward check"]
)
def test_a_wrong_command_would_be_noticed(line):
    (args,) = commands_in(line)
    with pytest.raises(click.UsageError):
        parse(cli, args)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


@each_page(links)
def test_the_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken, " ".join(broken)
