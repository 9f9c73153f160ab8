"""Changes as a patch for `git apply`, and back."""

import base64
import codecs
import difflib
import hashlib
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from more_itertools import sliced

from sparring.server.repos.git import GitFailed, plain_git
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.sources import changed_lines, lines_of
from sparring.server.repos.trees import Changes, Files, TooLarge, WorkingCopy, write_files

_NO_NEWLINE = "\n\\ No newline at end of file\n"
# In git's binary patches, a line's first letter gives its number of bytes, from 1.
LINE_LENGTHS = ascii_uppercase + ascii_lowercase
_CONTEXT_LINES = 3
# Matching lines takes quadratic time, so a longer stretch is given as replaced whole.
_MAX_MATCHED_LINES = 20_000


class BadPatch(Exception):
    """The message completes the sentence "The patch ..."."""


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _binary_body(old: bytes | None, new: bytes | None) -> str:
    parts = sliced(zlib.compress(new or b""), len(LINE_LENGTHS))
    lines = (f"{LINE_LENGTHS[len(p) - 1]}{base64.b85encode(p, pad=True).decode()}\n" for p in parts)
    ids = "..".join("0" * 40 if data is None else blob_id(data) for data in (old, new))
    return f"index {ids}\nGIT binary patch\nliteral {len(new or b'')}\n{''.join(lines)}\n"


def as_text(data: bytes) -> str | None:
    """None unless it is UTF-8 text."""
    text = data.decode(errors="replace")
    return text if text.encode() == data and "\0" not in text else None


def _hunks(old: list[str], new: list[str]) -> list[str]:
    start, old_end, new_end = changed_lines(old, new)
    if max(old_end, new_end) - start > _MAX_MATCHED_LINES:
        heading = f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"
        return [heading, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    # Only the stretch that differs is matched, so each heading's numbers are put right after.
    skipped = max(start - _CONTEXT_LINES, 0)
    parts = old[skipped : old_end + _CONTEXT_LINES], new[skipped : new_end + _CONTEXT_LINES]
    return [
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        if line.startswith("@@")
        else line
        for line in list(difflib.unified_diff(*parts, n=_CONTEXT_LINES))[2:]
    ]


def _file_patch(name: str, old: bytes | None, new: bytes | None) -> str:
    heading = f"diff --git a/{name} b/{name}\n"
    if old is None or new is None:
        heading += f"{'new' if old is None else 'deleted'} file mode 100644\n"
    before, after = as_text(old or b""), as_text(new or b"")
    if before is None or after is None:
        return heading + _binary_body(old, new)
    if lines := _hunks(lines_of(before), lines_of(after)):
        heading += f"--- {'/dev/null' if old is None else f'a/{name}'}\n"
        heading += f"+++ {'/dev/null' if new is None else f'b/{name}'}\n"
    return heading + "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def as_patch(files: Files, changes: Changes) -> str:
    """A file that is not UTF-8 text gets a binary patch, so that the whole is text."""
    old = {name: files[name].data for name in changes if name in files}
    return "".join(_file_patch(name, old.get(name), changes[name]) for name in sorted(changes))


def _apply(folder: Path, patch: bytes, *options: str) -> None:
    # An editor may have changed the patch's line ends, or dropped the last one.
    plain = patch.replace(b"\r\n", b"\n").rstrip(b"\n") + b"\n\n"
    try:
        plain_git(folder, "apply", *options, given=patch)
    except GitFailed:
        plain_git(folder, "apply", "--ignore-whitespace", *options, given=plain)


def read_patch(
    files: Files, *patches: bytes, ignored: Iterable[str] = ()
) -> dict[str, bytes | None]:
    """What the patches change, when applied in turn, outside `ignored`. Raises BadPatch."""
    options = [f"--exclude={pattern}" for pattern in ignored]
    with temporary_folder() as home:
        copy = WorkingCopy(Path(home, "repo"), files)
        write_files(files, copy.folder)
        try:
            for patch in filter(bytes.strip, patches):
                _apply(copy.folder, patch.removeprefix(codecs.BOM_UTF8), *options)
            return copy.changes()
        except GitFailed as error:
            raise BadPatch(f"does not apply: {error.said.replace('error: ', ''):.300}") from None
        except TooLarge as error:
            raise BadPatch(str(error)) from None
