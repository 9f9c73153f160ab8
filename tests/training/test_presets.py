from sparring.training.settings import Settings


def test_the_cpu_preset_takes_grpo_steps_only_in_place_of_sft(every_game):
    def steps(**changes):
        return Settings.from_preset("cpu", every_game.game("support"), **changes).grpo_steps

    assert steps() == steps(sft_steps=0, grpo_steps=0) == 0
    assert steps(sft_steps=0) == 30


def test_a_preset_can_choose_the_mode_that_it_learns_in(every_game):
    def chosen(preset, game="sleuth", **changes):
        settings = Settings.from_preset(preset, every_game.game(game), **changes)
        return settings.mode, settings.greedy_moves

    assert chosen("cpu-grpo") == ("multi-turn", 1)
    assert chosen("cpu-grpo", mode="one-step") == chosen("cpu") == ("one-step", 0)
    assert chosen("cpu-grpo", "migrate")[0] == "one-step"
    assert chosen("cpu-grpo", "migrate", role="auditor")[0] == "multi-turn"


def test_only_debugs_solver_teaches_itself(every_game):
    def aid(game, **changes):
        return Settings.from_preset("cpu-granite", every_game.game(game), **changes).self_teaching

    assert aid("debug") == {"hide_body": True}
    assert aid("debug", role="proposer") == aid("support") == {}
