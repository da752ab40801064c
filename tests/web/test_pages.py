"""Pages and forms whose behaviour needs no browser."""

from onward import App
from onward.client.report import snapshot_of
from onward.private_redis import PrivateRedis
from tests.support.cluster import Cluster
from tests.support.journal import entries
from tests.web import flows
from tests.web.support import PASSWORD, Flower, ended


def test_a_flow_too_long_to_draw_opens_at_its_blocker(flower):
    run = ended(flows.chain.submit(320))
    page = flower.get(f"/runs/{run.id}")
    assert "too large to draw" in page
    assert ('id="step-步320"' in page, 'id="step-步3"' in page) == (True, False)
    assert 'id="step-步3"' in flower.get(f"/runs/{run.id}", step="步3")
    assert "50 more steps" in flower.get("/flows", flow="étapes")


def test_each_uncertain_item_is_asked_about(flower):
    run = ended(flows.payroll.submit([1, 2, 3]))
    form = flower.get(f"/runs/{run.id}/replay")
    assert [f"happened:transfer[{index}]" in form for index in range(3)] == [True, False, True]
    assert flower.post(f"/runs/{run.id}/replay", **{"happened:transfer[0]": "no"}).status_code == 409
    answers = {"happened:transfer[0]": "no", "happened:transfer[2]": "yes", "value:transfer[2]": '"found 3"'}
    assert flower.post(f"/runs/{run.id}/replay", **answers).status_code == 303
    assert run.wait(40).value == ["sent 1", "sent 2", "found 3"]
    assert len(entries(run)) == 4


def test_a_corrected_input_is_checked_and_previewed_before_it_is_used(flower):
    run = ended(flows.shout.submit("old", fail=True))
    path = f"/runs/{run.id}/replay"
    assert flower.post(path, input='{"text": 5}').status_code == 400
    assert "Would run again" in flower.post(path, input='{"text": "new"}', preview="1").text
    assert snapshot_of(run.report()).head.replays == 0
    assert flower.post(path, input='{"text": "new"}').headers["Location"].endswith("did=replayed")
    assert run.wait(40).value == "new"


def test_a_run_is_found_by_its_id(flower):
    run = ended(flows.add.submit(1))
    assert flower.http.get("/runs", params={"key": run.id}).headers["Location"] == f"/runs/{run.id}"


def test_every_page_of_an_empty_app_on_a_unix_socket_is_served_without_a_warning(tmp_path):
    with PrivateRedis(tmp_path / "redis") as server, Cluster(App("empty"), "", tmp_path, server=server) as own:
        own.redis.config_set("requirepass", password := PASSWORD.partition("/")[0])
        with Flower(own, env={"ONWARD_REDIS_URL": f"{server.url}?password={password}"}) as flower:
            for path in ("/runs", "/dead-letters", "/dead-letters/replay", "/flows", "/metrics", "/broker", "/workers"):
                assert password not in flower.get(path), path
            assert flower.http.get("/worker/nobody").status_code == 404  # by now the search for workers is over
            assert len([line for line in flower.log.splitlines() if "/worker/nobody" not in line]) == 1, flower.log


def test_a_flower_that_was_down_shows_what_happened_meanwhile(cluster, topic):
    done, failed = ended(flows.add.submit(1)), ended(flows.fragile.submit(topic))
    with Flower(cluster) as late:
        listed = late.get("/runs")
        assert done.id in listed and failed.id in listed
        assert topic in late.get(f"/runs/{failed.id}")
        assert "fragile" in late.get("/dead-letters")
