"""What a release stored opens whole, and its unfinished runs finish."""

import pytest

from tests.stored.finishing import check_and_finish
from tests.stored.sample_app import app
from tests.stored.samples import FOLDER, TARGET, load

__all__ = ["TARGET", "app"]


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("format-*.json")))
def test_a_sample_opens_and_finishes(own_cluster, name):
    check_and_finish(own_cluster, load(own_cluster.redis, name))
