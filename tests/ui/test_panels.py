from sparring.server.ui import parts


def test_a_tab_of_ones_own_can_be_made_from_the_panels(space):
    play = parts.after(parts.Play({"task_id": "gcd", "max_turns": 1}), "no code")
    panel = parts.result_panel(parts.replay(space, "debug", play), "Lost", "<b>")
    assert "Lost. Return: -0.10" in panel and "&lt;b&gt;" in panel
