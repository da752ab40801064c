import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from redis import AuthenticationError, Redis

from onward.errors import ConfigError
from onward.private_redis import PrivateRedis, _make_private_directory, find_server, free_port


def tcp_addresses(server):
    sockets = psutil.Process(server.pid).net_connections("tcp")
    return [tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN]


@pytest.mark.parametrize("folder", ["data", "a b#c?d%20é", "deep/" * 40])
def test_without_a_port_only_this_user_can_connect(tmp_path, folder):
    with PrivateRedis(tmp_path / folder) as server, Redis.from_url(server.url) as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        assert tcp_addresses(server) == []
        path = Path(client.get_connection_kwargs()["path"])
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert PrivateRedis(tmp_path / folder).url == server.url
        pid = server.pid
    assert not psutil.pid_exists(pid)
    assert not path.exists()


def test_with_a_port_it_listens_on_loopback_only(tmp_path):
    port = free_port()
    with PrivateRedis(tmp_path, port=port) as server, Redis.from_url(server.url) as client:
        assert server.url == f"redis://127.0.0.1:{port}/0"
        assert client.info()["process_id"] == server.pid
        assert tcp_addresses(server) == [("127.0.0.1", port)]


@pytest.mark.parametrize("end", [PrivateRedis.stop, PrivateRedis.kill])
@pytest.mark.parametrize(("durable", "kept"), [(True, b"v"), (False, None)])
def test_a_restart_keeps_durable_data(tmp_path, end, durable, kept):
    with PrivateRedis(tmp_path, durable=durable) as server:
        Redis.from_url(server.url).set("k", "v")
        end(server)
        end(server)
        server.start()
        assert Redis.from_url(server.url).get("k") == kept


def test_start_waits_until_the_data_is_loaded(tmp_path):
    slow_load = ["--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"]
    with PrivateRedis(tmp_path, durable=True, options=slow_load) as server:
        client = Redis.from_url(server.url)
        for number in range(300):
            client.set(number, "x" * 100)
        server.stop()
        server.start()
        assert Redis.from_url(server.url).dbsize() == 300


def test_a_frozen_server_stops_cleanly(tmp_path):
    with PrivateRedis(tmp_path) as server:
        os.kill(server.pid, signal.SIGSTOP)
    assert "ready to exit" in (tmp_path / "redis.log").read_text()


def test_it_starts_with_a_password(tmp_path):
    with PrivateRedis(tmp_path, port=free_port(), options=["--requirepass", "sesame"]) as server:
        assert Redis.from_url(server.url, password="sesame").ping()
        with pytest.raises(AuthenticationError):
            Redis.from_url(server.url).ping()


def test_it_starts_with_tls_only(tmp_path):
    key, cert, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    options = ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no"]
    options += ["--tls-key-file", str(key), "--tls-cert-file", str(cert)]
    with PrivateRedis(tmp_path, port=port, options=options):
        assert Redis.from_url(f"rediss://127.0.0.1:{port}", ssl_ca_certs=str(cert)).ping()


def test_a_taken_port_is_not_mistaken_for_a_start(tmp_path):
    with (
        PrivateRedis(tmp_path / "first", port=free_port()) as first,
        pytest.raises(ConfigError, match=r"(?s)exited with status 1.*already in use"),
    ):
        PrivateRedis(tmp_path / "second", port=first.port).start()


def test_a_failed_start_shows_its_own_log_without_passwords(tmp_path):
    PrivateRedis(tmp_path).start().stop()
    with pytest.raises(ConfigError, match="requirepass") as raised:
        PrivateRedis(tmp_path, options=["--requirepass", "open", "sesame"]).start()
    assert "sesame" not in str(raised.value)
    assert "ready to exit" not in str(raised.value)


def test_a_directory_has_one_server(tmp_path):
    with PrivateRedis(tmp_path) as first:
        with pytest.raises(ConfigError, match=f"process {first.pid}"):
            PrivateRedis(tmp_path).start()
        assert Redis.from_url(first.url).info()["process_id"] == first.pid


def test_eviction_cannot_be_switched_on(tmp_path):
    with pytest.raises(ConfigError, match="--maxmemory-policy"):
        PrivateRedis(tmp_path, options=["--maxmemory-policy", "allkeys-lru"])


def test_a_socket_directory_that_others_can_reach_is_refused(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    (tmp_path / "link").symlink_to(tmp_path)
    for name in ("open", "link"):
        with pytest.raises(ConfigError, match="only this user"):
            _make_private_directory(tmp_path / name)


OWNER = """
import os, pathlib, signal, sys
from redis import Redis
from onward.private_redis import PrivateRedis

with PrivateRedis(pathlib.Path(sys.argv[1])) as server:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.killpg(0, signal.SIGINT)
    Redis.from_url(server.url).ping()
"""


def test_ctrl_c_leaves_the_stop_to_the_owner(tmp_path):
    subprocess.run([sys.executable, "-c", OWNER, tmp_path], check=True, start_new_session=True)
    log = (tmp_path / "redis.log").read_text()
    assert "SIGTERM" in log
    assert "SIGINT" not in log


def test_the_server_is_found_by_variable_then_on_path(tmp_path, monkeypatch):
    program = find_server()
    monkeypatch.delenv("ONWARD_REDIS_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install redis-server"):
        find_server()
    for name in ("valkey-server", "redis-server"):
        (tmp_path / name).symlink_to(program)
        assert find_server() == str(tmp_path / name)
    monkeypatch.setenv("ONWARD_REDIS_SERVER", program)
    assert find_server() == program
    monkeypatch.setenv("ONWARD_REDIS_SERVER", "missing")
    with pytest.raises(ConfigError, match="ONWARD_REDIS_SERVER is 'missing'"):
        find_server()
