import os
from typing import Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.errors import UsageError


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
            metavar="NAME[=VALUE]", help="A secret, from the environment by default. Repeatable."
        ),
    ] = None,
    private: flags.Private = False,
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

    variables = flags.key_values(var, "--var")
    plan = Deployment.plan(space, tasks or (), variables, _secrets(secret or []))
    url = None if dry_run else plan.wait(plan.upload(private, force), wait)
    if as_json:
        sent = {"files": list(plan.files), "variables": plan.variables}
        output.print_json({"space": space, "url": url, **sent, "secrets": list(plan.secrets)})
    elif dry_run:
        output.say("\n".join(plan.files))
        output.say("\n".join(f"Variable: {name}={text}" for name, text in plan.variables.items()))
        output.say("\n".join(f"Secret: {name}" for name in plan.secrets))
        size = sum(map(len, plan.files.values())) / 1e6
        output.say(
            f"{len(plan.files)} files, {size:.1f} MB, would go to {space}. Nothing was sent."
        )
    else:
        output.say(f"Sparring is at {url}")
    if url:
        output.suggest("train", "debug", "--env-url", url, "-o", "runs/debug", as_json=as_json)
