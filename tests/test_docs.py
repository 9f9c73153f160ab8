import re


def test_the_client_snippets_run(root, url, capsys):
    snippets = re.findall(r"```python\n(.*?)```", (root / "docs/server.md").read_text(), re.DOTALL)
    for snippet in snippets:
        exec(snippet.replace("http://127.0.0.1:7860", url), {})
    assert capsys.readouterr().out == "1.0 fixed\n" * 2
