import gc
import json
import logging
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "SPARRING_ANSWER_KEY": "the-tests-key",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Each trainer asks for full collections, which take a second if they scan torch's modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_pause_between_refreshes(monkeypatch):
    monkeypatch.setattr("sparring.server.http.refresh.MIN_INTERVAL_SECONDS", 0)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def mbpp():
    path = ROOT.parent / "shared" / "data" / "sanitized-mbpp.json"
    if not path.exists():
        pytest.skip("the real data in ../shared/data is absent")
    return path


@pytest.fixture(scope="session")
def sandbox():
    from sparring.server.sandbox import Sandbox

    with Sandbox() as shared:
        yield shared


@pytest.fixture(scope="session")
def bank(sandbox):
    from sparring.server.games.registry import load_bank

    return load_bank(["builtin"], sandbox)


@pytest.fixture(scope="session")
def game(bank):
    from sparring.server.games.debug.game import DebugGame

    return DebugGame(bank)


@pytest.fixture(scope="session")
def sleuth(bank):
    from sparring.server.games.sleuth.game import SleuthGame

    return SleuthGame(bank)


@pytest.fixture
def load(sandbox, tmp_path):
    """A bank from one file with this name and content. Rows are written as JSONL."""
    from sparring.server.games.registry import load_bank

    def load(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_bank([str(tmp_path / name)], sandbox)

    return load


@pytest.fixture(scope="session")
def url():
    """The whole server in a process of its own, with no pause between refreshes."""
    script = """
from sparring.cli.main import main
from sparring.server.http import refresh
refresh.MIN_INTERVAL_SECONDS = 0
main(["serve", "--port=0"])
"""
    command = [sys.executable, "-P", "-c", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        address = next(line for line in server.stderr if "Sparring is at" in line).split()[-1]
        threading.Thread(target=server.stderr.read, daemon=True).start()
        yield address
        server.terminate()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def launch(tmp_path):
    """Starts `sparring serve` in a process of its own. It has a `url`, and a `log` to call."""
    started = []

    def launch(*flags, **variables):
        path = tmp_path / f"server-{len(started)}.log"
        command = [sys.executable, ROOT / "app.py", "--port=0", *flags]
        with path.open("w") as file:
            server = subprocess.Popen(command, stderr=file, env=os.environ | variables)
        started.append(server)
        while not (found := re.search(r"Sparring is at (\S+)\n", path.read_text())):
            assert server.poll() is None, path.read_text()
            time.sleep(0.05)
        server.url, server.log = found[1], path.read_text
        return server

    yield launch
    for server in started:
        server.terminate()
        server.wait()


@pytest.fixture(scope="session")
def space(url):
    from sparring import Space

    return Space(url)


@pytest.fixture(scope="session")
def serving():
    """Serves games from this process, for a test that alters one or restarts its server."""
    import uvicorn

    from sparring.server.app import create_app, listen, local_url

    @contextmanager
    def serving(games, port=0, ui=False, **settings):
        games = games if isinstance(games, list) else [games]
        with listen("127.0.0.1", port) as listener:
            address = local_url(listener)
            app = create_app(games, address if ui else None, **settings)
            config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            while not server.started:
                time.sleep(0.01)
            try:
                yield address
            finally:
                server.should_exit = True
                thread.join()

    return serving


@pytest.fixture(scope="session")
def games(sandbox, tmp_path_factory):
    """Every built-in game by name, with a tiny pack for repair, and the example desk."""
    from tiny_repo import mined_pack

    from sparring.server.games.registry import load_games

    sources = ["builtin", mined_pack(tmp_path_factory), f"desk:{ROOT / 'examples/library_desk.py'}"]
    return {game.name: game for game in load_games(list(map(str, sources)), sandbox)}


@pytest.fixture(scope="session")
def every_game(games, serving):
    """A Space that serves `games`."""
    from sparring import Space

    with serving(list(games.values())) as address:
        yield Space(address)


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a command in this process. Gives its exit status, standard output and standard error."""
    from sparring.cli.main import main

    monkeypatch.setattr("signal.signal", lambda *_: None)
    # A command's handler writes to this test's captured stream, and must not outlive it.
    monkeypatch.setattr(logging.getLogger("sparring"), "handlers", [])

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    """Points the real client of this process at a Hub on loopback."""
    from huggingface_hub import constants, hf_api

    def use_hub(address, token):
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)  # It was read at import.
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", token)

    return use_hub


@pytest.fixture
def repo_hub(use_hub):
    from repo_hub import TOKEN, running

    with running() as server:
        use_hub(server.url, TOKEN)
        yield server


@pytest.fixture
def hub(use_hub):
    from dataset_hub import running

    with running() as server:
        use_hub(server.url, "hf_nobody")
        yield server


@pytest.fixture
def chat_endpoint():
    from chat_endpoint import running

    with running() as server:
        yield server


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Random weights, with the cpu preset's chat template and the commonest of its tokens."""
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from sparring.training.settings import PRESETS

    path = tmp_path_factory.mktemp("tiny")
    whole = AutoTokenizer.from_pretrained(PRESETS["cpu"].model)
    # With all 49,152 tokens, the logits would be nearly all of a step's cost.
    core = json.loads(whole.backend_tokenizer.to_str())
    vocabulary = {token: at for token, at in core["model"]["vocab"].items() if at < 2_048}
    merges = [pair for pair in core["model"]["merges"] if "".join(pair) in vocabulary]
    core["model"] |= {"vocab": vocabulary, "merges": merges}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(core)),
        chat_template=whole.chat_template,
        **whole.special_tokens_map,
    )
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        max_position_embeddings=32_768,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return str(path)
