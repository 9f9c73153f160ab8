"""The teacher's moves in a whole repository: it finds the function, reads it, and restores it."""

from collections.abc import Sequence

from sparring.server.games.repair import moves
from sparring.server.games.repair.workspace import Workspace
from sparring.server.repos.checkout import Repository
from sparring.server.repos.sources import changed_lines, lines_of

_LINES_ABOVE = 20


def edit_towards(file: str, text: str, wanted: str) -> str:
    """One edit, with just enough lines around the change to say where it is."""
    old, new = lines_of(text), lines_of(wanted)
    start, old_end, new_end = changed_lines(old, new)
    for margin in range(len(old) + 1):
        first = max(start - margin, 0)
        before = "".join(old[first : old_end + margin]).removesuffix("\n")
        after = "".join(new[first : new_end + margin]).removesuffix("\n")
        if before.strip() and after.strip() and text.find(before) == text.rfind(before):
            break
    return moves.edit_text(file, before, after)


def next_move(
    repository: Repository, workspace: Workspace, made: Sequence[moves.Move], turns_left: int
) -> str:
    """It leaves out the looking, and the test, where there are not turns enough for them."""
    sources = repository.sources
    wrong = [
        f for f in sorted(workspace.edits) if workspace.text(f).rstrip() != sources[f].text.rstrip()
    ]
    spare_turns = turns_left - len(wrong) - 1
    if not wrong:
        return moves.TEST if spare_turns and made[-1].kind == moves.EDIT else moves.SUBMIT
    file = wrong[0]
    current = repository.source(file, workspace.edits)
    line = changed_lines(current.lines, sources[file].lines)[0]
    function = current.function_at(line) or current.function_at(line + 1)
    first_line = max(1, line + 1 - _LINES_ABOVE, function.start + 1 if function else 0)
    looks = [moves.Move(moves.SEARCH, f"def {function.snippet.node.name}(")] if function else []
    looks.append(moves.Move(moves.READ, file, min(first_line, len(current.lines))))
    for look in [one for one in looks if one not in made][-spare_turns:] if spare_turns > 0 else ():
        return f"{look.kind} {look.text}" + f" {look.number}" * (look.kind == moves.READ)
    return edit_towards(file, current.text, sources[file].text)
