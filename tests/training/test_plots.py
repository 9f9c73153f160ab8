from matplotlib.colors import to_hex

from sparring.training.reporting import plots


def test_a_role_has_one_colour_in_every_panel(monkeypatch):
    figures = []
    monkeypatch.setattr(plots, "save_plot", lambda figure, *_, **__: figures.append(figure))
    score = {"step": 0, "success_rate": 0.5, "ci95": (0.4, 0.6)}
    validation = [{"adapter": name, **score} for name in ("solver", "proposer")]
    grpo = [{"role": name, "step": 1, "entropy": 0.1} for name in ("proposer", "solver")]
    plots.plot_progress(validation, grpo, None)
    success, entropy, *_ = figures[0].axes
    first = {bars.get_label(): to_hex(bars[0].get_color()) for bars in success.containers}
    assert first == {line.get_label(): to_hex(line.get_color()) for line in entropy.lines}
    assert len(set(first.values())) == 2
