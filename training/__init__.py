"""Trains and evaluates models against a Sparring server. docs/api.md lists what is exported."""

from sparring import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "algorithms.adapters": "RoleAdapters",
        "algorithms.grpo": "train_grpo",
        "algorithms.settings": "GrpoSettings SftStepSettings",
        "algorithms.sft": "teacher_examples train_sft",
        "algorithms.trajectories": "Trajectory",
        "chat.finetune": "finetune",
        "chat.settings": "SftSettings",
        "evaluation.compare": "compare in_points",
        "evaluation.evaluate": "Evaluation summarise",
        "pipeline": "train",
        "prompts.settings": "TuneSettings",
        "prompts.tune": "tune_prompt",
        "reporting.hub": "prepare_repository push",
        "reporting.plots": "plot_success",
        "settings": "PRESETS Settings",
        "store.run_folder": "RunFolder",
    },
)
