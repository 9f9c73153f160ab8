"""Where each released module is now. Every name here is relative to `sparring`."""

# The old name is another name for the new module.
MOVED = {
    "client.deployment": "client.hub.deploy",
    "client.hub_errors": "client.hub.errors",
    "client.image_files": "client.hub.image_files",
    "client.tokens": "client.hub.tokens",
    "server.forward": "server.http.forward",
    "server.games.debug.changes": "server.functions.changes",
    "server.games.debug.mutations": "server.functions.mutations",
    "server.guard": "server.http.guard",
    "server.limits": "server.http.limits",
    "server.ray_app": "server.http.ray",
    "server.routes": "server.http.routes",
    "server.workers": "server.http.workers",
    "training.adapters": "training.algorithms.adapters",
    "training.card": "training.reporting.card",
    "training.checkpoints": "training.store.checkpoints",
    "training.compare": "training.evaluation.compare",
    "training.evaluate": "training.evaluation.evaluate",
    "training.files": "training.store.files",
    "training.hub": "training.reporting.hub",
    "training.markdown": "training.reporting.markdown",
    "training.plan": "training.curricula.plan",
    "training.plots": "training.reporting.plots",
    "training.report": "training.reporting.report",
    "training.run": "training.stages",
    "training.runs": "training.store.run_folder",
    "training.sampler": "training.algorithms.samplers",
    "training.schedules": "training.curricula.schedules",
    "training.self_play": "training.curricula.self_play",
    "training.starts": "training.store.resuming",
    "training.summary": "training.store.summary",
    "training.trackers": "training.reporting.trackers",
}

# The old module's names are looked for in each of these, in order.
SPLIT: dict[str, tuple[str, ...]] = {
    "client.policies.decoding": ("compat.decoding",),
    "server.games.debug.submission": ("compat.games", "server.games.programs"),
    "server.refresh": ("compat.server", "server.http.refresh"),
    "server.web": ("compat.server", "server.http.api"),
    "training.grpo": ("compat.training", "compat.rollouts"),
    "training.rollouts": ("compat.rollouts",),
    "training.sft": ("compat.training", "training.algorithms.sft"),
    "training.shared_prompts": ("compat.training",),
    "training.trainers": ("compat.training", "training.algorithms.trl_setup", "training.machine"),
    "training.transcripts": ("compat.rollouts",),
    "training.vllm": ("compat.rollouts", "training.algorithms.vllm"),
}

# The module is still there, and these names have left it.
LEFT = {
    "server.games.migrate.proxy": {"run_patch": "compat.games"},
    "server.ui.game_tab": {"Updates": "compat.ui", "Visit": "compat.ui"},
    "server.ui.parts": {"editor": "compat.ui"},
    "training.settings": {"preset_for": "compat.presets"},
}
