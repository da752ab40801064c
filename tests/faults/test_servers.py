"""The ways to reach a server, the servers that are refused, and what the doctor says of them."""

import os
import signal
import subprocess
from urllib.parse import quote

import pytest
import redis

from onward import ConfigError
from onward.admin.doctor import diagnose, health
from onward.admin.inner import sender_of
from onward.ledger.address import parse_url
from onward.private_redis import PrivateRedis, free_port
from tests.faults import flows
from tests.faults.flows import TARGET, app
from tests.faults.inspecting import shown_to_flower
from tests.support.cluster import Cluster, attach
from tests.support.journal import until

PASSWORD = "hunter2 /@:;#?%é"
IN_URL = quote(PASSWORD, safe="")
# As docs/operating.md gives it.
ACL_RULES = "~faults:* ~*.faults:celery* ~_kombu.binding_deadlines &* +@all -@dangerous +info"


def levels():
    return {finding.name: finding.level for finding in diagnose(app)}


def assert_serves(cluster):
    """The ledger, a chord, Celery's remote control and a drain all work, and no password is shown."""
    worker = cluster.start_worker(1)
    assert flows.fan.submit(1).wait(30).value == [2, 3]
    (name,) = (one.name for one in cluster.live_workers())
    shown = shown_to_flower(cluster, name)
    assert health(app).level == "ok"
    assert "error" not in levels().values()
    assert worker.stop() == 0
    assert "hunter2" not in f"{worker.log} {shown} {diagnose(app)}"
    assert not any(word in worker.log for word in ("Traceback", "ERROR", "lost", "plain messages")), worker.log


def test_an_acl_user_who_has_only_the_apps_keys_and_no_config(tmp_path):
    with PrivateRedis(tmp_path / "redis", port=free_port()) as server:
        admin = redis.Redis.from_url(server.url, protocol=2)
        admin.execute_command("ACL", "SETUSER", "ann", "on", f">{PASSWORD}", *ACL_RULES.split())
        with Cluster(app, TARGET, tmp_path, url=f"redis://ann:{IN_URL}@127.0.0.1:{server.port}/3") as cluster:
            assert_serves(cluster)
            assert admin.acl_log() == []
            assert list(admin.info("keyspace")) == ["db3"]
            with pytest.raises(redis.exceptions.NoPermissionError):
                cluster.redis.config_get("maxmemory")

            wrong = f"redis://ann:hunter2@127.0.0.1:{server.port}/3"
            refused = cluster.start_worker(env={"ONWARD_REDIS_URL": wrong}, wait=False)
            assert refused.process.wait(30) != 0
            assert "refused the user name or password" in refused.log
            assert "hunter2" not in refused.log


def test_a_unix_socket_with_a_password(tmp_path):
    with PrivateRedis(tmp_path / "redis", options=["--requirepass", PASSWORD]) as server:
        url = f"{server.url}?db=2&password={IN_URL}"
        with Cluster(app, TARGET, tmp_path, url=url) as cluster:
            assert_serves(cluster)


def test_tls_checks_the_certificate(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), *names], check=True, capture_output=True)
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with PrivateRedis(tmp_path / "redis", options=["--tls-port", str(port), *map(str, files)]):
        client_files = f"ssl_certfile={certificate}&ssl_keyfile={key}"
        url = f"rediss://127.0.0.1:{port}/0?{client_files}&ssl_ca_certs={certificate}"
        with Cluster(app, TARGET, tmp_path, url=url) as cluster:
            assert_serves(cluster)
        attach(app, f"rediss://127.0.0.1:{port}/0?{client_files}")
        (finding,) = diagnose(app)
        assert (finding.level, "certificate verify failed" in finding.message) == ("error", True)


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "http://:hunter2@host",
        "redis://:hunter2@host:port",
        "redis://:hun/ter2@host",
        "redis://:hun#ter2@host",
        "redis://:hun?ter2@host",
        "redis://:hun?ter2=x@host",
        "redis://:hunter2@a,b/0",
        "redis://:hunter2@host/one",
        "sentinel://:hunter2@host",
        "rediss://:hunter2@host?ssl_cert_reqs=perhaps",
        "redis://:hunter2@host?timeout=1",
        "redis://:hunter2@host?ssl_cert_reqs=required",
        "sentinel://:hunter2@host/main?ssl_ca_certs=ca.pem",
        "unix:///redis.sock?password=hunter2&ssl_certfile=me.pem",
        "redis://host?sentinel_password=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigError, match="the Redis URL") as caught:
        parse_url(url)
    assert "ter2" not in str(caught.value)


def test_a_server_that_may_evict_is_refused(own_cluster):
    own_cluster.redis.config_set("maxmemory-policy", "volatile-lru")
    sender_of(app)._server_checked = False  # the module's app has met other servers
    with pytest.raises(ConfigError, match=r"volatile-lru.*noeviction"):
        flows.echo.submit("x")
    assert levels()["eviction"] == "error"
    worker = own_cluster.start_worker(wait=False)
    assert worker.process.wait(30) != 0
    assert "set it to noeviction" in worker.log


def test_data_from_a_newer_release_is_refused_and_left_alone(own_cluster):
    own_cluster.redis.hset(f"{app.name}:config", "format", 99)
    with pytest.raises(ConfigError, match="format 99, from a newer Onward"):
        flows.echo.submit("x")
    assert "format 99" in diagnose(app)[-1].message
    worker = own_cluster.start_worker(wait=False)
    assert worker.process.wait(30) != 0
    assert "upgrade this one" in worker.log
    assert own_cluster.redis.keys() == [f"{app.name}:config".encode()]


def test_the_doctor_follows_workers_queues_letters_and_the_server(own_cluster):
    assert health(app).level == "error"
    quiet = dict.fromkeys(("version", "persistence", "eviction", "memory", "dead letters", "drills"), "ok")
    assert levels() == quiet | {"workers": "warning", "queues": "warning"}
    failing = flows.fails.submit(1)
    assert levels()["queues"] == "error"
    own_cluster.start_worker(1)
    failing.wait(30)
    own_cluster.redis.config_set("appendonly", "no")
    changed = {"workers": "ok", "queues": "ok", "dead letters": "warning", "persistence": "warning"}
    assert levels() == quiet | changed
    own_cluster.server.kill()
    assert [(one.name, one.level) for one in (*diagnose(app), health(app))] == [("redis", "error"), ("health", "error")]


def test_health_fails_while_a_worker_renews_its_lease_and_does_not_consume(own_cluster):
    worker = own_cluster.start_worker(1, env={"ONWARD_APP": "tests.faults.jamming:app"})
    assert health(app).level == "ok"
    os.kill(worker.pid, signal.SIGWINCH)
    until(lambda: health(app).level == "error")
    assert "has stopped consuming" in health(app).message
    assert levels()["workers"] == "error"
