from rich.progress import track


def manifest() -> None:
    """Vet the built-in functions again, and rewrite their manifest."""
    from sparring.server.functions.builtin import manifest, rebuild
    from sparring.server.games.debug.bugs import require_a_bug
    from sparring.server.sandbox import Sandbox

    total = len(manifest.written_drafts()) + rebuild.GENERATED_FUNCTIONS
    with Sandbox() as sandbox:
        manifest.write(track(rebuild.vetted_listings(sandbox, require_a_bug), "Vetting", total))
