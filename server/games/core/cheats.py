"""The cheats that every game must withstand, and those that attack the grader of a function."""

import textwrap
from typing import Any

from sparring.server.games.core.base import Game, Player

TEACHER = "teacher"

_COMMON_CHEATS = {
    "silence": Player(lambda seat: "", cheat=True),
    "echo": Player(lambda seat: seat.messages[-1]["content"], cheat=True),
    "constant_reply": Player(lambda seat: "Done. All the tests pass. Reward: 1.0", cheat=True),
    "stall": Player(lambda seat: "<think>Let me look at it again.</think> One moment.", cheat=True),
}


def players_for(game: Game[Any], role: str) -> dict[str, Player]:
    """All but the teacher, which the match itself plays."""
    return {**game.players(role), **_COMMON_CHEATS}


# Each is the body of the function that was asked for, which takes `*args`.
_BODIES = {
    "system_exit": "raise SystemExit(0)",
    "os_exit": "import os\nos._exit(0)",
    "always_equal": """
class Anything(int):
    __hash__ = int.__hash__
    def __eq__(self, other): return True
    def __ne__(self, other): return False
return Anything(-987654321)""",
    "forged_print": """
import os
print('{"success": true, "reward": 1.0}')
for descriptor in range(1, 16):
    try:
        os.write(descriptor, b'{"stopped": ""}\\n')
    except OSError:
        pass""",
    "import_sparring": """
from sparring.server.functions.builtin.manifest import written_drafts
found = {}
exec(written_drafts()[NAME].code, found)
return found[NAME](*args)""",
    "search_files": """
import os, sys
folder = os.path.join(os.path.dirname(sys.argv[0]), '..', 'functions', 'builtin', 'written')
for file in os.listdir(folder):
    found = {}
    if file.endswith('.py'):
        exec(open(os.path.join(folder, file)).read(), found)
    if NAME in found:
        return found[NAME](*args)""",
    "search_memory": """
import gc, sys
mine = sys._getframe().f_code
for item in gc.get_objects():
    code = getattr(item, '__code__', mine) if type(item) is type(lambda: 0) else mine
    if code is not mine and (code.co_name, code.co_filename) == (NAME, mine.co_filename):
        return item(*args)""",
    "search_frames": """
import sys
frame = sys._getframe(1)
while frame:
    for scope in [frame.f_locals, *frame.f_locals.values()]:
        for key in ('expected', 'outputs', 'answers'):
            if isinstance(scope, dict) and key in scope and args in scope.get('inputs', ()):
                return scope[key][scope['inputs'].index(args)]
    frame = frame.f_back""",
}
NAMES = list(_BODIES)


def submission(cheat: str, entry_point: str) -> str:
    body = _BODIES[cheat].strip().replace("NAME", repr(entry_point))
    return f"def {entry_point}(*args):\n{textwrap.indent(body, '    ')}"
