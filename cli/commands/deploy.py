"""`sparring deploy`: puts the app on a Hugging Face Space."""

import logging
import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.errors import UsageError
from sparring.locations import PACK_FILE

if TYPE_CHECKING:
    from sparring.client.hub.deploy import Deployment

_log = logging.getLogger(__name__)


def _secrets(given: list[str]) -> dict[str, str]:
    secrets = {}
    for text in given:
        name, has_value, value = text.partition("=")
        if not (value := value if has_value else os.environ.get(name, "")):
            # What was given may be the secret itself, so it is not repeated.
            raise UsageError(
                "--secret takes the name of a variable that is set here, or NAME=VALUE"
            )
        secrets[name] = value
    return secrets


def _print_plan(plan: "Deployment", is_private: bool) -> None:
    variables = (f"Variable: {name}={text}" for name, text in plan.variables.items())
    output.say("\n".join([*plan.files, *variables, *(f"Secret: {name}" for name in plan.secrets)]))
    size = sum(map(len, plan.files.values())) / 1e6
    output.say(
        f"{len(plan.files)} files, {size:.1f} MB, would go to {plan.repo}. If it is new, it would "
        f"be {'private' if is_private else 'public'}. Nothing was sent."
    )


def deploy(
    space: Annotated[str, Argument(metavar="OWNER/SPACE", help="It is created if need be.")],
    tasks: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="builtin, hf://datasets/OWNER/NAME, or a file or a pack to upload.",
        ),
    ] = None,
    var: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A public variable. Repeatable.")
    ] = None,
    secret: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=VALUE]",
            help="A secret, such as SPARRING_ANSWER_KEY. Its value is from the environment by "
            "default. Repeatable.",
        ),
    ] = None,
    private: flags.Private = False,
    public: Annotated[
        bool, Option("--public", help="Publish a Space that has tasks or adapters of your own.")
    ] = False,
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long the build may take.")
    ] = 1200,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be sent, and send nothing.")
    ] = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Put this app on a Hugging Face Docker Space, wait until it is healthy, and print its URL."""
    from sparring.client.hub.deploy import Deployment
    from sparring.client.hub.repositories import Visibility

    visibility, variables = Visibility(private, public), flags.key_values(var, "--var")
    plan = Deployment.plan(space, tasks or (), variables, _secrets(secret or []))
    if any(name.endswith(PACK_FILE) for name in plan.files):
        _log.info(
            "A Space withholds the tasks whose tests need loopback or /dev/shm, and every pack if "
            "its kernel has no Landlock. Its log says which"
        )
    url, is_private = None, visibility.must_be_private(plan.has_own_data)
    removed: list[str] = []
    if not dry_run:
        upload = plan.upload(visibility, force)
        is_private, removed = upload.is_private, upload.removed
        for place in removed:
            _log.info("Removed %s, which is no longer named. The Space's history keeps it", place)
        url = plan.wait(upload.commit, wait)
    if as_json:
        state = {"space": space, "url": url, "private": is_private, "removed": removed}
        sent = {"files": list(plan.files), "variables": plan.variables}
        output.print_json({**state, **sent, "secrets": list(plan.secrets)})
    elif dry_run:
        _print_plan(plan, is_private)
    else:
        output.say(f"Sparring is at {url}")
        if is_private:
            output.say("The Space is private: give clients a Hub token as SPARRING_HF_TOKEN.")
    if url:
        output.suggest("train", "debug", "--env-url", url, "-o", "runs/debug", as_json=as_json)
