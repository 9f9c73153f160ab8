"""The real mini-swe-agent, by the manual's command, against an endpoint that plays the teacher."""

import json
import os
import re
import subprocess
import sys

import pytest
from chat_endpoint import completion
from tiny_history import mined_history

from sparring.server.games.repair import teaching
from sparring.server.games.repair.game import RepairGame

pytestmark = pytest.mark.installs


def as_the_teacher(game):
    problems = list(map(game.problem, game.catalog.select()))

    def answer(request):
        messages = request["messages"]
        problem = next(one for one in problems if one.statement in messages[1]["content"])
        commands = [*teaching.commands(problem, 9), "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
        turn = sum(message["role"] == "assistant" for message in messages)
        command = commands[turn].replace("python -m", ".sparring/python -m", 1)
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        return completion("", "tool_calls", tool_calls=[call])

    return answer


def test_mini_swe_agent_fixes_every_task(root, chat_endpoint, tmp_path, tmp_path_factory):
    pack, uv = mined_history(tmp_path_factory), [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", tmp_path / "mini"], check=True)
    subprocess.run([*uv, "pip", "install", "-p", tmp_path / "mini", "mini-swe-agent"], check=True)
    chat_endpoint.answer = as_the_teacher(RepairGame.load([str(pack)]))
    script = re.search(r"```bash\n(.*?)```", (root / "docs/agents.md").read_text(), re.S)[1]
    script = script.replace("http://127.0.0.1:8000/v1", chat_endpoint.url)
    variables = {
        "PATH": f"{os.path.dirname(sys.executable)}:{tmp_path}/mini/bin:{os.environ['PATH']}",
        "MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path / "settings"),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = ["bash", "-ec", script.replace("packs/ours", f"{pack}#test")]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    result = json.loads((tmp_path / "mini.json").read_text())
    assert (result["n"], result["success_rate"], result["metrics"]["crashed"]) == (3, 1, 0)
