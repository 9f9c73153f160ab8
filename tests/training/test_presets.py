from sparring.training.settings import Settings


def test_the_cpu_preset_takes_grpo_steps_only_in_place_of_sft(every_game):
    def steps(**changes):
        return Settings.from_preset("cpu", every_game.game("support"), **changes).grpo_steps

    assert steps() == steps(sft_steps=0, grpo_steps=0) == 0
    assert steps(sft_steps=0) == 30


def test_only_debugs_solver_teaches_itself(every_game):
    def aid(game, **changes):
        return Settings.from_preset("cpu-granite", every_game.game(game), **changes).self_teaching

    assert aid("debug") == {"hide_body": True}
    assert aid("debug", role="proposer") == aid("support") == {}
