"""An adapter from a run is shipped, listed, downloaded, loaded with plain PEFT, and pushed."""

import io
import re
import runpy
import shutil
from zipfile import ZipFile

import httpx
import pytest

from sparring import Space
from sparring.shipped import BUILT_IN_MARK, CARD, adapters_in
from sparring.training.pipeline import train
from sparring.training.settings import Settings


@pytest.fixture(scope="module")
def folder(root, space, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    sizes = {"sft_steps": 1, "grpo_steps": 0, "eval_episodes": 1, "max_reply_tokens": 2}
    settings = Settings.from_preset("cpu", space.game("migrate"), model=tiny_model, **sizes)
    train(space, settings.model_copy(update={"role": "auditor"}), folder / "run")
    ship = runpy.run_path(str(root / "benchmarks/ship_adapter.py"))["ship"]
    ship(folder / "run", "auditor", 2, "sparring train migrate", root=folder, url=space.url)
    return folder


@pytest.mark.slow
def test_it_is_listed_with_its_score_and_its_download_runs_its_cards_snippet(
    folder, games, serving, tmp_path, monkeypatch, capsys
):
    (adapter,) = adapters_in(folder / "adapters")
    assert len(adapter.episodes()) == adapter.info.episodes == 1
    monkeypatch.setattr("sparring.server.http.adapters.shipped_adapters", lambda: [adapter])
    with serving(games["migrate"]) as url:
        assert Space(url).adapters() == [adapter.info]
        missing = httpx.get(f"{url}/adapters/migrate/lead.zip")
        assert missing.status_code == 404 and "migrate/auditor" in missing.json()["detail"]
        download = httpx.get(f"{url}/adapters/migrate/auditor.zip")
        ZipFile(io.BytesIO(download.content)).extractall(tmp_path)
        assert not list(tmp_path.glob("*.jsonl")) and not adapter.has_own_data
        card = (tmp_path / CARD).read_text()
        assert f"**{adapter.info.success_rate:.1%}" in card and "sparring train migrate" in card
        snippet = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("=256", "=2")
        exec(snippet.replace("FOLDER", str(tmp_path)).replace("http://127.0.0.1:7860", url), {})
    assert "'auditor': False" in capsys.readouterr().out


def test_a_download_has_the_adapter_and_no_episode(every_game, root):
    listed = [adapter.info for adapter in adapters_in(root / "adapters")]
    assert every_game.adapters() == listed
    download = httpx.get(f"{every_game.url}/adapters/support/agent.zip")
    assert sorted(ZipFile(io.BytesIO(download.content)).namelist()) == [
        "README.md",
        "adapter_config.json",
        "adapter_model.safetensors",
        "score.json",
    ]


def test_one_command_pushes_them_all(root, tmp_path, cli, repo_hub):
    folder, place = tmp_path, "adapters/migrate/auditor"
    shutil.copytree(root / place, folder / place)
    (adapter,) = adapters_in(folder / "adapters")
    assert cli("push", folder / "adapters", "me")[0] == 0
    files = repo_hub.repos["me/sparring-migrate-auditor"].files
    assert files == {path.name: path.read_bytes() for path in adapter.files()}
    status, _, err = cli("push", folder / "adapters", "me")
    assert status == 2 and "--force" in err
    assert "only the owner" in cli("push", folder / "adapters", "me/all")[2]

    (adapter.path / BUILT_IN_MARK).unlink()
    assert cli("push", folder / "adapters", "team")[0] == 0
    assert [repo.is_private for repo in repo_hub.repos.values()] == [False, True]


def test_truncation_keeps_an_adapter_that_has_no_more_to_say(root, tiny_model):
    import torch
    from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
    from transformers import AutoModelForCausalLM

    def adapted(rank):
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        return get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config)

    torch.manual_seed(0)
    whole, tokens = adapted(8), torch.arange(40)[None]
    for name, weight in whole.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn(len(weight), 2) @ torch.randn(2, 8) / 20
    truncated = runpy.run_path(str(root / "benchmarks/truncation.py"))["truncated"]
    for rank, is_kept in ((2, True), (1, False)):
        set_peft_model_state_dict(cut := adapted(rank), truncated(whole, tokens.tolist(), rank))
        assert torch.allclose(cut(tokens).logits, whole(tokens).logits, atol=1e-3) == is_kept
