"""`sparring push`: uploads a run's adapters, or the shipped ones, to the Hub."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.errors import require_training_extra


def push(
    run: Annotated[Path, Argument(help="A run folder of train or sft, or the folder `adapters`.")],
    repo: Annotated[
        str,
        Argument(
            metavar="OWNER/REPO", help="It is created if need be. For `adapters`, the OWNER alone."
        ),
    ],
    private: flags.Private = False,
    public: Annotated[
        bool, Option("--public", help="Publish adapters made from tasks or data of your own.")
    ] = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Upload a run's adapters to the Hub, with a model card that holds the measured results."""
    require_training_extra()
    from sparring.shipped import adapters_in
    from sparring.training.reporting.hub import push, push_shipped
    from sparring.training.store.run_folder import RunFolder

    if shipped := adapters_in(run):
        urls = push_shipped(shipped, repo, private, force, public=public)
        if as_json:
            output.print_json({"repos": urls})
        else:
            output.say("\n".join(f"Pushed to {url}" for url in urls.values()))
        return
    folder = RunFolder(run)
    settings = folder.settings()
    url = push(folder, repo, private, force, public=public)
    if as_json:
        output.print_json({"repo": repo, "url": url})
    else:
        output.say(f"Pushed to {url}")
    policy = ["--policy", f"hf:{settings['model']}", "--adapter", repo]
    output.suggest("eval", settings.get("game", "GAME_OR_FILE"), *policy, as_json=as_json)
