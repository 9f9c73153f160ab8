"""A Hub on loopback with one dataset, `team/tasks`, for the real client."""

import re
from urllib.parse import unquote

import loopback
from repo_hub import sha

ROUTE = r"(?:/api)?/datasets/team/tasks(?:/(?:revision|resolve)/([^/]+)(?:/(.+))?)?"


class Handler(loopback.Handler):
    def do_GET(self):
        server, found = self.server, re.fullmatch(ROUTE, unquote(self.path.partition("?")[0]))
        if server.down:
            return self.answer(503)
        if not found or (server.token and server.token not in str(self.headers)):
            return self.answer(401, x_error_code="RepoNotFound")
        files = server.revisions.get(found[1] or "main")
        if files is None:
            return self.answer(404, x_error_code="RevisionNotFound")
        if found[2]:
            body = files[found[2]]
            return self.answer(200, body, x_repo_commit=sha(files), etag=sha(body))
        siblings = [{"rfilename": name, "size": len(body)} for name, body in files.items()]
        return self.answer(200, {"id": "team/tasks", "sha": sha(files), "siblings": siblings})

    do_HEAD = do_GET


def running():
    """`revisions` maps each revision to its files. Set `token` to make it private, or `down`."""
    source = "hf://datasets/team/tasks"
    return loopback.running(Handler, revisions={"main": {}}, token=None, down=False, source=source)
