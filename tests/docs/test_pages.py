import re

import typer

from sparring.cli.main import app


def test_the_client_snippets_run(root, url, capsys):
    for page in ("docs/server.md", "README.md"):
        (snippet,) = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
        exec(snippet.replace("http://127.0.0.1:7860", url), {})
    promised = re.findall(r"  # (.*)", snippet)
    assert capsys.readouterr().out.splitlines() == ["1.0 fixed", *promised]


def test_the_tutorials_game_keeps_the_rules_and_passes_the_audit(root, serving, cli):
    from sparring.server.conformance import problems

    names = {}
    exec(re.search(r"```python\n(.*?)```", (root / "docs/new-game.md").read_text(), re.S)[1], names)
    game = names["CountdownGame"]()
    assert problems(game) == []
    with serving(game) as url:
        assert cli("audit", "countdown", "--env-url", url, "--episodes=5")[0] == 0


def test_every_command_in_the_docs_takes_its_flags(root):
    commands = typer.main.get_command(app).commands
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        text = re.sub(r"--agent '.*'", "--agent", page.read_text().replace("\\\n", " "))
        for name, rest in re.findall(r"(?:^|`|bin/|  )sparring ([a-z-]+)([^`\n]*)", text, re.M):
            known = {flag for parameter in commands[name].params for flag in parameter.opts}
            assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= known | {"--help"}, (page, name)


def test_every_link_in_the_docs_leads_somewhere(root):
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], page


def test_the_api_pages_snippet_trains(root, url, tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    snippet = re.search(r"```python\n(.*?)```", (root / "docs/api.md").read_text(), re.S)[1]
    small = f"model={tiny_model!r}, sft_steps=1, grpo_steps=0, eval_episodes=1, minutes="
    exec(snippet.replace("http://127.0.0.1:7860", url).replace("minutes=", small), {})
    assert capsys.readouterr().out.endswith("0.0\n")


def test_the_grading_pages_docstring_is_a_task(root, load):
    page = (root / "docs/grading.md").read_text()
    bank = load("mine.py", re.search(r"```python\n(.*?)```", page, re.S)[1])
    assert list(bank.listings) == ["a_factor"] and not bank.disputes
