import runpy
import sys


def test_plain_trl_trains_against_the_url(root, url, tiny_model, tmp_path, monkeypatch):
    example = root / "examples/plain_trl.py"
    flags = ["--model", tiny_model, "--steps=2", "--max-tokens=4", f"--output={tmp_path}"]
    monkeypatch.setattr(sys, "argv", [example.name, f"{url}/debug", *flags])
    logs = runpy.run_path(str(example))["trainer"].state.log_history
    assert [round(row["reward"], 3) for row in logs if "reward" in row] == [-0.1, -0.1]
    assert "sparring" not in example.read_text() and (tmp_path / "adapter_config.json").exists()
