"""docker-compose.yml without Docker: each service's command runs here, on the files that the image would hold."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml

from onward.private_redis import find_server, free_port
from tests.support.cluster import ROOT
from tests.support.journal import until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
LOGIN = "ann:secret"


class Deployment:
    """Only addresses and paths differ from the file's: loopback, free ports and a scratch folder."""

    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.redis_port, self.flower_port = str(free_port()), str(free_port())
        for source in re.findall(r"^COPY (\S+) \1$", DOCKERFILE, re.M):
            shutil.copytree(ROOT / source, folder / source)
        (folder / "data").mkdir()

    def local(self, word):
        return {
            "redis-server": find_server(),
            "/etc/redis/redis.conf": "config/redis.conf",
            "redis://redis:6379/0": f"redis://127.0.0.1:{self.redis_port}/0",
            "/data": str(self.folder / "data"),
            "0.0.0.0": "127.0.0.1",
            "5555": self.flower_port,
        }.get(word, LOGIN if word.startswith("${FLOWER_BASIC_AUTH") else word)

    def options(self, service):
        own = {name: self.local(value) for name, value in SERVICES[service].get("environment", {}).items()}
        return {"cwd": self.folder, "env": own | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}

    def start(self, service, *more):
        with (self.folder / f"{service}.log").open("w") as log:
            command = [*map(self.local, SERVICES[service]["command"]), *more]
            options = self.options(service)
            self.processes[service] = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **options
            )

    def log(self, service):
        return (self.folder / f"{service}.log").read_text()

    def execute(self, service, *command):
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **self.options(service))

    def is_healthy(self, service):
        form, *command = SERVICES[service]["healthcheck"]["test"]
        if form == "CMD-SHELL":
            command = ["sh", "-c", command[0].replace("redis-cli", f"redis-cli -p {self.redis_port}")]
        return self.execute(service, *command).returncode == 0

    def page(self, login):
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        with contextlib.suppress(URLError):
            try:
                return build_opener(ProxyHandler({})).open(
                    Request(f"http://127.0.0.1:{self.flower_port}/runs", headers=headers)
                )
            except HTTPError as refusal:
                return refusal


@pytest.fixture
def deployment(tmp_path):
    yield (running := Deployment(tmp_path))
    for process in running.processes.values():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_the_services_work_together(deployment):
    workers = [name for name, service in SERVICES.items() if "worker" in service["command"]]
    assert not deployment.is_healthy("redis")
    deployment.start("redis", "--port", deployment.redis_port, "--bind", "127.0.0.1")
    until(lambda: deployment.is_healthy("redis"))
    assert not deployment.is_healthy("worker")
    for service in SERVICES.keys() - {"redis"}:
        deployment.start(service)
    until(lambda: all(" is ready" in deployment.log(service) for service in workers), 60)
    assert deployment.is_healthy("worker")

    faults = json.dumps({"faults": ["slow_clean", "invalid_report"]})
    ran = deployment.execute("worker", "onward", "submit", "report", faults, "--wait", "--json")
    assert ran.returncode == 0, ran.stderr
    run = json.loads(ran.stdout)["id"]
    steps = json.loads(deployment.execute("worker", "onward", "runs", "show", run, "--json").stdout)["steps"]
    served_by = {attempt["role"]: attempt["worker"] for step in steps for attempt in step["history"]}
    assert served_by["fallback:0"] in deployment.log("fallback-worker")
    assert served_by["compensate"] in deployment.log("compensation-worker")
    doctor = deployment.execute("worker", "onward", "doctor", "--strict")
    assert doctor.returncode == 0, doctor.stdout

    assert run in until(lambda: deployment.page(LOGIN), 60).read().decode()
    assert deployment.page("ann:guess").status == 401
    for service in workers:
        deployment.processes[service].terminate()
    assert [deployment.processes[service].wait(35) for service in workers] == [0] * len(workers)


def test_nothing_runs_as_root_or_is_published_beyond_loopback():
    assert int(re.findall(r"^USER (\d+)$", DOCKERFILE, re.M)[-1]) > 0
    assert all("build" in service or service["user"] != "root" for service in SERVICES.values())
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"flower": ["127.0.0.1:5555:5555"]}


def test_the_build_context_holds_what_is_copied():
    let_in = re.findall(r"^!(\S+)$", (ROOT / ".dockerignore").read_text(), re.M)
    copied = {source for line in re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.M) for source in line.split()}
    assert copied == set(let_in) and all((ROOT / source).exists() for source in copied)
