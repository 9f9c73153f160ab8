"""A Hub on loopback that takes uploads of models and Spaces, for the real client."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import loopback

TOKEN = "hf_writer"


@dataclass
class Repo:
    created_with: dict
    files: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    secrets: dict = field(default_factory=dict)

    @property
    def is_private(self):
        return self.created_with.get("visibility") == "private"


def sha(value):
    return hashlib.sha1(repr(value).encode()).hexdigest()


class Handler(loopback.Handler):
    def create(self, asked):
        name = f"{asked['organization']}/{asked['name']}"
        url = f"{self.server.url}/{'spaces/' * (asked.get('type') == 'space')}{name}"
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, Repo(asked))
        return self.answer(status, {"url": url})

    def commit(self, name, repo, body):
        if self.server.refuses_commits:
            return self.answer(400, {"error": "the quota is used up"})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del repo.files[line["value"]["path"]]
        oid = sha(repo.files)
        return self.answer(
            200, {"commitOid": oid, "commitUrl": f"{self.server.url}/{name}/commit/{oid}"}
        )

    def about(self, name, repo, route, body):
        if route.startswith("resolve/"):
            content = repo.files.get(route.split("/", 2)[2])
            headers = {"x_repo_commit": sha(repo.files), "etag": sha(content)}
            if content is None:
                return self.answer(404, x_error_code="EntryNotFound", **headers)
            return self.answer(200, content, **headers)
        if route.startswith("preupload"):
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer(200, {"files": [f | mode for f in json.loads(body)["files"]]})
        if route.startswith("commit"):
            return self.commit(name, repo, body)
        if route.startswith("tree"):
            listed = [
                {"type": "file", "path": path, "size": len(content), "oid": sha(content)}
                for path, content in repo.files.items()
            ]
            return self.answer(200, listed)
        if route == "secrets" and self.server.refuses_secrets:
            return self.answer(400, {"error": f"bad secret {json.loads(body)['value']}"})
        if route in ("variables", "secrets"):
            getattr(repo, route)[json.loads(body)["key"]] = json.loads(body)["value"]
            return self.answer(200, {})
        if route == "runtime":
            stages = self.server.stages
            return self.answer(200, {"stage": stages.pop(0) if stages[1:] else stages[0]})
        info = {"id": name, "sha": sha(repo.files), "host": self.server.space_url}
        info["private"] = repo.is_private
        return self.answer(200, info | {"siblings": [{"rfilename": path} for path in repo.files]})

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        writes = self.command == "POST" or path.endswith("/write")
        if self.server.down:
            return self.answer(503)
        if writes and self.headers.get("authorization") != f"Bearer {TOKEN}":
            return self.answer(401)
        if path == "/api/validate-yaml":
            return self.answer(200, {})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(r"(?:/api/(?:model|space)s)?/([^/]+/[^/]+)/?(.*)", path)
        if not found or found[1] not in self.server.repos:
            return self.answer(404, x_error_code="RepoNotFound")
        return self.about(found[1], self.server.repos[found[1]], found[2], body)

    do_HEAD = do_POST = do_GET


def running():
    state = {"down": False, "refuses_commits": False, "stages": ["RUNNING"], "space_url": None}
    return loopback.running(Handler, repos={}, refuses_secrets=False, **state)
