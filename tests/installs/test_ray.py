"""Two Ray Serve replicas on loopback. It needs the extra `ray`, which `make installs` adds."""

import json
import os
import signal
from dataclasses import dataclass

import pytest
import yaml

from sparring import Space, play_episodes
from sparring.client.policies.base import Reply
from sparring.client.tasks import draw_episodes

pytestmark = pytest.mark.installs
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
    assert config.applications[0].import_path == "sparring.server.ray_app:build"


def test_replicas_share_a_refresh_and_outlive_a_kill(port, tmp_path, monkeypatch):
    # With usage statistics on, Ray asks the cloud's metadata service where it runs.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # It then keeps to loopback.
    import psutil
    import ray
    from ray import serve

    from sparring.server.ray_app import build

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
