"""The facts of a job's identity that concern its models and its tasks. See `sparring.jobs`."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import try_to_load_from_cache

from sparring import jobs
from sparring.client.policies.loading import adapter_folder

if TYPE_CHECKING:
    from sparring.client.policies.specs import PolicySpec

_CONFIGS = ("config.json", "adapter_config.json", "tokenizer_config.json", "chat_template.jinja")
_ADVICE = "Give the same flags and tasks, choose another -o, or start again with --force"


def _content_name(file: Path) -> str:
    """The Hub's cache names each file by its hash, which saves reading gigabytes."""
    target = file.resolve()
    return target.name if target.parent.name == "blobs" else jobs.file_digest(file)


def _weights_digest(folder: Path) -> str | None:
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*model*.bin"))
    if not weights:
        return None
    configs = [folder / name for name in _CONFIGS if (folder / name).exists()]
    return jobs.digest([_content_name(file) for file in [*weights, *configs]])


def model_digest(name: str) -> str | None:
    """A hash of a model's weights and chat template. None if it has not been downloaded."""
    if Path(name).is_dir():
        return _weights_digest(Path(name))
    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # It is no repository's name. Loading it will say so.
        return None
    return _weights_digest(Path(config).parent) if isinstance(config, str) else None


def policy_facts(specs: Mapping[str, "PolicySpec"], base_url: str | None) -> dict[str, Any]:
    """All that decides what these policies reply. Their models must have been loaded."""
    local = {spec.policy[3:] for spec in specs.values() if spec.policy.startswith("hf:")}
    endpoints = [spec.endpoint(base_url) for spec in specs.values()]
    return {
        "policies": {role: spec.described() for role, spec in specs.items()},
        "endpoint": next(filter(None, endpoints), None),
        "model_weights": {name: model_digest(name) for name in sorted(local)},
        "adapter_weights": {
            role: _weights_digest(adapter_folder(spec.adapter, role))
            for role, spec in specs.items()
            if spec.adapter
        },
    }


def tasks_digest(resets: Iterable[Mapping[str, Any]]) -> str:
    """A hash of which episodes are played, and of their tasks' content where that is pinned."""
    return jobs.digest([[r["task_id"], r["seed"], r.get("task_hash")] for r in resets])


def require_same(
    stored: jobs.Identity, job: jobs.Identity, where: Path, may_differ: Collection[str] = ()
) -> None:
    """As `jobs.require_same`, but for the top-level facts in `may_differ`."""
    compared = {name: fact for name, fact in job.items() if name not in may_differ}
    has_moved = [found.name for found in jobs.differences(stored, compared)] == ["endpoint"]
    advice = "If it serves the same model, add --same-model" if has_moved else _ADVICE
    jobs.require_same(stored, compared, where, advice)


def vouched_for(same_model: bool = False, new_rules: bool = False) -> list[str]:
    """The facts that may differ on the user's word, given with the flags of these names."""
    flags = {"endpoint": same_model, "rules_version": new_rules}
    return [fact for fact, is_given in flags.items() if is_given]


def with_earlier_endpoints(stored: jobs.Identity, job: jobs.Identity) -> jobs.Identity:
    """The identity to record from now on, which keeps every endpoint that has had a part."""
    earlier = list(stored.get("earlier_endpoints", []))
    if stored.get("endpoint") not in (None, job.get("endpoint"), *earlier):
        earlier.append(stored["endpoint"])
    return job | {"earlier_endpoints": earlier} if earlier else job
