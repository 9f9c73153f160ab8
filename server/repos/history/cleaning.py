"""Takes out of a text whatever names a person, or would lead a solver to the fix on the web."""

import re
from collections.abc import Collection
from pathlib import Path

_ISSUES = r"(?:[\w.-]+/[\w.-]+)?(?:#|\bgh-)\d+"
_REFERRING = r"(?:\b(?:fix(?:e[sd])?|clos(?:e[sd])|resolve[sd]?|refs?|see|by|from)\b:? *)?"
_NOISE = [
    r"(?im)^[ \t]*(?:[\w-]+-by|change-id|cc|see-also|git-svn-id):.*$",
    r"(?im)^Merge (?:pull request|(?:remote.tracking )?branch|commit|tag) .*$",
    r"(?im)^(?:\(cherry picked from|This reverts commit|for more information, see).*$",
    r"(?m)^[*\s]*\[pre-commit.ci\].*$|^[-=~^]{3,}$|^\.\. _.*$|^#* *Conflicts:(?:\n#?\t.*)*",
    r"(?i)[(\[]?\b(?:thanks?|kudos|credits?)\b(?!\s+to\s+(?:the|this|a)\b)[^.\n)]*[.)\]]?",
    r"(?i)\b(?:contributed|reported|patch(?:ed)?|written|submitted|fix(?:ed)?|(?:pr|pull request)"
    r" ?#?\d*) by +[@:`]?(?-i:[\w-]+(?: [A-Z]\w+)*)(?:`[^`]*`)?",
    rf"(?i){_REFERRING}[:{{](?:issue|pr|pull|gh|ghsa|user|commit)[:}}]`+[^`]*`+",
    r"(?:\b(?:by|from) +)?(?<![\w`'\"])@[A-Za-z][\w-]*(?![\w`.(-])",
    r"`[^`<>\n]*<https?://[^>]*>`_*|\[[#@]?[\w-]+\]\(https?://[^)]*\)",
    r"\(https?://[^)\s]*\)|(?<![\"'`=])<?https?://[^\s)>]+>?",
    r"<?\b[\w.+-]+@(?!example\.)[\w-]+(?:\.[\w-]+)+>?",
    rf"(?i){_REFERRING}(?:{_ISSUES}|\b(?:issue|pr) ?#?\d+)\b",
    r"\bGHSA(?:-\w{4}){3}\b",
    r"\b(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)[0-9a-f]{7,40}\b",
    r"(?m)^[\w ]{,20}: *\x00[\x00 ,.]*$",
]
# Stands where something was cut, so that only the brackets and stops which it leaves empty go too.
_CUT = "\0"
_LEFT_EMPTY = re.compile(
    r" *[(\[](?:[ ,;.]|and|see)*\0(?:[\0 ,;.]|and)*[)\]]"
    r"|(?:(?<=[.!?]) *|^)\0[\0 ,.]*"
    r"|,? *\0(?:[ ,]*\0)*",
    re.MULTILINE,
)
_PACK_FOLDER = re.compile(r"(?<![^\s'\"(])/[^\s'\"]*/(?=\.venv/)")
_FORGE_LINK = re.compile(
    r"https?://(?:github|gitlab)\.com/[^\s\"']*/(?:issues|pull|commit)/[\w#/-]*"
)


def _without_people(text: str, people: Collection[str]) -> str:
    """A name of one word may be an ordinary word too, so it goes only after `by` or `from`."""
    for name in sorted(people, key=len, reverse=True):
        if name.strip() and name.lower() in text.lower():
            before = r"(?:\b(?:by|from) +)" + ("?" if " " in name else "")
            text = re.sub(rf"(?i){before}(?<!\w){re.escape(name)}(?!\w)", _CUT, text)
    return text


def cleaned(text: str, people: Collection[str] = ()) -> str:
    """Without hashes, links, numbers of issues, people or trailers."""
    text = text.replace("\r\n", "\n")
    for pattern in _NOISE:
        text = re.sub(pattern, _CUT, text, flags=re.MULTILINE)
    text = _LEFT_EMPTY.sub("", _without_people(text, people))
    lines = (line.rstrip() if re.search(r"[^\s,.*:-]", line) else "" for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def without_leads(output: str, people: Collection[str]) -> str:
    """For a test's code and output, in which any other link or number may be the test's data."""
    text = _PACK_FOLDER.sub("", _FORGE_LINK.sub("", output)).replace(f"{Path.home()}/", "~/")
    return _without_people(text, people).replace(_CUT, "")
