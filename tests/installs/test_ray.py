"""Two Ray Serve replicas on loopback. It needs the extra `ray`, which `make installs` adds."""

import fcntl
import json
import os
import signal
import socket
import struct
from dataclasses import dataclass

import psutil
import pytest
import yaml

from sparring import Space, play_episodes
from sparring.client.policies.base import Reply
from sparring.client.tasks import draw_episodes

pytestmark = pytest.mark.installs
SET_INTERFACE_FLAGS, UP = 0x8914, 0x1
ROW = {"entry_point": "f", "code": "def f(x: int) -> int:\n    return 3 * x + 1", "split": "train"}


@dataclass
class Teacher:
    space: Space
    victim: int | None = None

    def generate(self, requests):
        if not requests[0].episode.turns:
            return [Reply("wait")] * len(requests)
        if self.victim:
            os.kill(self.victim, signal.SIGKILL)
        return [Reply(self.space.reply("teacher", request.episode)) for request in requests]


def test_the_clusters_config_is_valid(root):
    from ray.serve.schema import ServeDeploySchema

    config = ServeDeploySchema(**yaml.safe_load((root / "examples/ray-cluster.yaml").read_text()))
    assert config.applications[0].import_path == "sparring.server.http.ray:build"


@pytest.fixture(autouse=True)
def loopback_alone():
    """Ray aims a socket at a public address to learn its own, so it is given no other network."""
    others = [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]
    assert not others, "run this under `unshare -rn`, as `make installs` does"
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))


def test_replicas_share_a_refresh_and_outlive_a_kill(port, tmp_path, monkeypatch):
    # Even with statistics off, Ray asks cloud metadata services where it runs, unless told here.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # It then keeps to loopback.
    import ray
    from ray import serve

    from sparring.server.http.ray import build

    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps(ROW | {"task_id": "old"}) + "\n")
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build({"tasks": [str(tasks)], "replicas": 2}))
        space = Space(f"http://127.0.0.1:{port}", 120)
        with tasks.open("a") as file:
            file.write(json.dumps(ROW | {"task_id": "new"}))
        assert space.refresh().added == ["new"]
        assert all(space.reset("debug", {"task_id": "new"}) for _ in range(20))

        family = psutil.Process().children(recursive=True)
        replicas = [p.pid for p in family if "ServeReplica" in "".join(p.cmdline())]
        resets = draw_episodes(space, "debug", "train", 24)
        whole, cut = (
            play_episodes(space, "debug", resets, {"solver": Teacher(space, victim)})
            for victim in (None, replicas[0])
        )
        assert len(replicas) == 2 and cut == whole and all(e.success["solver"] for e in whole)
    finally:
        serve.shutdown()
        ray.shutdown()
