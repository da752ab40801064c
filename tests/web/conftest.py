"""One Redis with a password, one worker, one Flower and one browser for all of this folder."""

import shutil
from urllib.parse import quote

import pytest
import redis
from playwright.sync_api import expect, sync_playwright

from onward.private_redis import PrivateRedis, free_port
from tests.support.cluster import Cluster
from tests.support.journal import FOLDER_VARIABLE, until
from tests.web import flows
from tests.web.support import PASSWORD, Flower, ended

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    with PrivateRedis(folder / "redis", port=free_port()) as server:
        with redis.Redis.from_url(server.url) as admin:
            admin.execute_command("ACL", "SETUSER", "onward", "on", f">{PASSWORD}", "~*", "&*", "+@all")
        url = server.url.replace("//", f"//onward:{quote(PASSWORD, safe='')}@")
        with Cluster(flows.app, "tests.web.flows:app", folder, server=server, url=url) as cluster:
            worker = cluster.start_worker(3, "default,fallback,compensation", wait=False)
            with Flower(cluster) as flower:
                worker.ready()
                # A worker sends events only once it has found that somebody listens.
                until(
                    lambda: flower.tasks(f"kwargs:run_id={ended(flows.add.submit(0)).id}") or flower.tasks("name:add")
                )
                yield cluster, flower
                assert "Traceback" not in flower.log, flower.log


@pytest.fixture
def cluster(site, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(site[0].folder / "journal"))
    return site[0]


@pytest.fixture
def flower(site, cluster):
    return site[1]


@pytest.fixture
def topic(request):
    """A name that no other test's runs use."""
    return request.node.name


@pytest.fixture(scope="module")
def browser():
    """Playwright occupies the thread's event loop while it lives, so it does not outlive a module."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "these tests need chromium on PATH; scripts/test installs it"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def page(browser, flower):
    """A tab that fails its test on a script error, or on a request to anywhere but this machine."""
    faults = []
    with browser.new_context(base_url=flower.url, viewport={"width": 1280, "height": 900}) as context:
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        tab.on("dialog", lambda dialog: dialog.accept())
        yield tab
    assert not faults
