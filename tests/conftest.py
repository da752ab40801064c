"""Fixtures for tests that need workers. Such a test module declares its flows on a module-level `app`."""

import pytest

from tests.support.cluster import Cluster


def target_of(module):
    return getattr(module, "TARGET", f"{module.__name__}:app")


@pytest.fixture(scope="module", params=["prefork", "async"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(request, pool, tmp_path_factory):
    """A worker of each pool in turn, shared by a module's tests. Ends with a check for leaked keys."""
    module = request.module
    with Cluster(module.app, target_of(module), tmp_path_factory.mktemp(pool), pool=pool) as shared:
        worker = shared.start_worker(getattr(module, "PROCESSES", 3))
        yield shared
        assert "Traceback" not in worker.log, worker.log
        assert "the audit" not in worker.log, worker.log
        shared.assert_no_leaks()


@pytest.fixture
def own_cluster(request, tmp_path):
    """A Redis for one test, which starts and breaks its own workers. `pool` applies if the test asks for it."""
    pool = request.getfixturevalue("pool") if "pool" in request.fixturenames else "prefork"
    with Cluster(request.module.app, target_of(request.module), tmp_path, pool=pool, durable=True) as own:
        yield own
