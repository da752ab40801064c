"""A real `onward flower` process, and plain HTTP against it."""

import base64
import re
import subprocess
import sys

import httpx

from tests.support.journal import until

PASSWORD = "s3cret/of+redis"
MARKUP = "<img src=x onerror=window.injected=1></text></svg><script>window.injected=1</script>\"'&amp;"


class Flower:
    """It is given the app's name only, never its code."""

    def __init__(self, cluster, *options, env=None, login=None):
        environment = {name: value for name, value in cluster.env.items() if name not in ("ONWARD_APP", "PYTHONPATH")}
        self.log_path = cluster.folder / f"flower-{len(list(cluster.folder.glob('flower-*.log')))}.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "onward", "--name", cluster.app.name, "flower", *options],
                env=environment | {"FLOWER_PORT": "0"} | (env or {}),
                cwd=cluster.folder,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}

    @property
    def log(self):
        return self.log_path.read_text()

    def __enter__(self):
        try:
            until(lambda: " is ready at " in self.log or self.process.poll() is not None, 60, "Flower's start")
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        self.url = re.search(r"ready at (\S+)/runs", self.log)[1]
        self.http = httpx.Client(base_url=self.url, headers=self.headers, timeout=30, trust_env=False)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            assert self.process.wait(30) == 0, self.log
        finally:
            self.process.kill()

    def get(self, path, **query):
        """A page that must be there."""
        answer = self.http.get(path, params=query or None)
        assert answer.status_code == 200, (answer.text[-2000:], self.log)
        return answer.text

    def post(self, path, **fields):
        """A form, sent as one of the pages would send it."""
        self.get("/tasks")
        return self.http.post(path, data={"_xsrf": self.http.cookies["_xsrf"], **fields})

    def tasks(self, search):
        """The rows of Flower's own task list."""
        query = {"draw": 1, "start": 0, "length": 1000, "order[0][column]": 0, "columns[0][data]": "received"}
        return self.http.get("/tasks/datatable", params=query | {"search[value]": search}).json()["data"]


def ended(run):
    run.wait(40, settled=True)
    return run
