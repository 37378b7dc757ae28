"""A mock of GitHub that is enough for the real git and the real gh."""

import base64
import json
import re
import subprocess

from machine import AS_USER, TOKEN

WORD = re.compile(r'"(?:\\.|[^"\\])*"|\.\.\.|\$?[\w-]+|[^\s,]')


def node_id(name):
    """The id of the repository `owner/name`."""
    return "R_" + base64.urlsafe_b64encode(name.lower().encode()).decode().rstrip("=")


def take_until(words, end):
    """Removes the words up to and including `end`, and returns those before it."""
    return list(iter(lambda: words.pop(0), end))


def parse_selection(words, variables):
    """Reads up to a closing brace into (key, name, arguments, selection). A fragment has no key."""
    fields = []
    while (name := words.pop(0)) != "}":
        key, arguments = name, {}
        if name == "...":
            key, name = None, words.pop(0)
            name = words.pop(0) if name == "on" else name
        elif words[0] == ":":
            _, name = words.pop(0), words.pop(0)
        if words[0] == "(":
            # The members of an inline object count as arguments of the field.
            inside = take_until(words, ")")
            for label, colon, value in zip(inside, inside[1:], inside[2:], strict=False):
                if colon == ":" and value != "{":
                    arguments[label] = variables.get(value[1:]) if value[0] == "$" else value.strip('"')
        selection = parse_selection(words, variables) if words[0] == "{" and words.pop(0) else None
        fields.append((key, name, arguments, selection))
    return fields


def select(value, fields, fragments):
    """Keeps only what the query asks for, as gh refuses anything more. What the mock lacks is null."""
    if value is None or fields is None:
        return value
    if isinstance(value, list):
        return [select(item, fields, fragments) for item in value]
    result = {}
    for key, name, arguments, selection in fields:
        if key:
            found = value.get(name)
            result[key] = select(found(arguments) if callable(found) else found, selection, fragments)
        elif not selection or value.get("__typename", name) == name:
            result |= select(value, selection or fragments[name], fragments)
    return result


def execute(root, query, variables):
    words, definitions = WORD.findall(query), {}
    while words:
        heading = take_until(words, "{")
        definitions[heading[1] if heading[:1] == ["fragment"] else None] = parse_selection(words, variables)
    return select(root, definitions[None], definitions)


def page(nodes):
    return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


def as_json(status, value):
    return status, {"content-type": "application/json"}, json.dumps(value).encode()


class Forge:
    """Becomes the project's origin. Its API knows a repository by any name, each with an issue 7 that says `issue`."""

    def __init__(self, machine, name="acme/site"):
        self.machine, self.name = machine, name
        self.issue = "The title has a typo."
        self.pulls, self.comments = [], []
        self.bare = machine.path(f"~/forge/{name}.git")
        machine.sh(f"""
            git init -q --bare '{self.bare}'; git remote add origin '{self.bare}'; git push -qu origin main
            git remote set-head origin main; git remote set-url origin https://github.com/{name}.git
        """)

    def branches(self):
        return self.machine.sh(f"git -C '{self.bare}' branch --format='%(refname:short)'").split()

    def reply(self, request):
        serve = {"github.com": self.serve_git, "api.github.com": self.serve_api}.get(request.host)
        return serve and serve(request)

    def serve_git(self, request):
        scheme, _, login = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "basic" or base64.b64decode(login).partition(b":")[2] != TOKEN.encode():
            return 401, {"www-authenticate": 'Basic realm="GitHub"'}, b""
        env = self.machine.env | {
            "GIT_PROJECT_ROOT": str(self.machine.path("~/forge")),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        backend = ["git", "http-backend"]
        done = subprocess.run(backend, input=request.body, env=env, capture_output=True, cwd="/", **AS_USER)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body

    def serve_api(self, request):
        if TOKEN not in request.headers.get("authorization", ""):
            return as_json(401, {"message": "Bad credentials"})
        if (request.method, request.path) == ("POST", "/graphql"):
            asked = json.loads(request.body)
            return as_json(200, {"data": execute(self.root(), asked["query"], asked.get("variables") or {})})
        if re.fullmatch("/repos/[^/]+/[^/]+/pulls", request.path):
            if request.method != "POST":
                return as_json(200, self.pulls)
            pull = self.open_pull(json.loads(request.body))
            return as_json(201, {"number": pull["number"], "html_url": pull["url"]})
        return as_json(404, {"message": "Not Found"})

    def root(self):
        return {
            "viewer": {"login": "ada"},
            "repository": lambda given: self.repository(given["owner"], given["name"]),
            "createPullRequest": lambda given: {"pullRequest": self.open_pull(given.get("input", given))},
            "addComment": lambda given: {"commentEdge": {"node": self.add_comment(given.get("input", given))}},
        }

    def repository(self, owner, name):
        identity, url = node_id(f"{owner}/{name}"), f"https://github.com/{owner}/{name}"
        issue = {
            **{"__typename": "Issue", "id": f"I_7_{identity}", "number": 7, "url": f"{url}/issues/7", "state": "OPEN"},
            **{"title": "Fix the title", "body": self.issue, "author": {"login": "grace"}},
            "comments": page([{"body": comment["body"], "author": {"login": "ada"}} for comment in self.comments]),
        }
        return {
            **{"id": identity, "name": name, "owner": {"login": owner}, "url": url, "viewerPermission": "WRITE"},
            **{"defaultBranchRef": {"name": "main"}, "hasIssuesEnabled": True},
            **dict.fromkeys(["issue", "issueOrPullRequest"], lambda given: {7: issue}.get(int(given["number"]))),
            **{"issues": page([issue]), "pullRequests": page([])},
        }

    def open_pull(self, given):
        self.pulls.append(given)
        number = 7 + len(self.pulls)
        return {"id": f"PR_{number}", "number": number, "url": f"https://github.com/{self.name}/pull/{number}"}

    def add_comment(self, given):
        self.comments.append(given)
        return {"url": f"https://github.com/{self.name}/issues/7#issuecomment-{len(self.comments)}"}
