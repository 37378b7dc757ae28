"""A stand-in for a language model: it asks for a fixed series of tool calls and then says "DONE".

It speaks Anthropic Messages, OpenAI Responses and Gemini (plain, or wrapped for Code Assist). Its place in the series
is the number of tool results in the conversation, so a retried request gets the same answer.
"""

import ctypes
import gzip
import json

FINAL_TEXT = "DONE"
TEXT_KEYS = ("text", "output", "content", "error")
SETTLED_TIER = {"id": "standard-tier", "name": "Standard"}
ACCOUNT_ROUTING = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}

# What the clients ask before or beside a conversation, by method and end of path.
SIDE_REPLIES = {
    ("POST", "/messages/count_tokens"): {"input_tokens": 10},
    ("GET", "/codex/models"): {"models": []},
    ("POST", ":countTokens"): {"totalTokens": 10},
    ("POST", ":loadCodeAssist"): {"currentTier": SETTLED_TIER, "cloudaicompanionProject": "test-project"},
    ("POST", ":listExperiments"): {},
    ("POST", ":retrieveUserQuota"): {},
}


class Model:
    """`steps` holds (tool name, arguments). For a free-form tool, such as Codex's apply_patch, give {"input": text}."""

    def __init__(self, steps):
        self.steps = list(steps)
        self.results = []  # The tool results, as text, in the latest request that offered tools.
        self.prompts = []  # The body of each request for a completion, with any compression undone.

    def reply(self, request):
        """Return (status, headers, body), or None if the request is not for a model API."""
        path = request.path
        if path.endswith("/responses") and request.headers.get("upgrade", "").lower() == "websocket":
            return 426, {}, b""  # Codex then falls back to plain HTTP.
        if path.endswith("/wham/accounts/check"):  # Signed in, Codex must find its own account in this list.
            return _json({"accounts": [{"id": request.headers.get("chatgpt-account-id")} | ACCOUNT_ROUTING]})
        for (method, ending), value in SIDE_REPLIES.items():
            if request.method == method and path.endswith(ending):
                return _json(value)
        if request.method != "POST":
            return None
        if path.endswith("/v1/messages"):
            return self._messages(self._read(request))
        if path.endswith("/responses"):
            return self._responses(self._read(request))
        if path.endswith((":generateContent", ":streamGenerateContent")):
            return self._gemini(self._read(request), stream=path.endswith(":streamGenerateContent"))
        return None

    def _read(self, request):
        unpack = {"gzip": gzip.decompress, "zstd": _unzstd}.get(request.headers.get("content-encoding"), bytes)
        body = unpack(request.body)
        self.prompts.append(body)
        return json.loads(body)

    def _advance(self, tools, results):
        """Return the step to take, or None to answer in words. Requests for titles and the like offer no tools."""
        if not tools:
            return None
        self.results = [_text(result) for result in results]
        remaining = self.steps[len(results) :]
        return remaining[0] if remaining else None

    def _messages(self, body):
        results = [
            block.get("content", "")
            for turn in body["messages"]
            for block in turn["content"]
            if isinstance(block, dict) and block.get("type") == "tool_result"
        ]
        if step := self._advance(body.get("tools"), results):
            name, arguments = step
            whole = {"type": "tool_use", "id": f"toolu_{len(results):04}", "name": name, "input": arguments}
            opening = whole | {"input": {}}
            rest = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            whole = {"type": "text", "text": FINAL_TEXT}
            opening = whole | {"text": ""}
            rest = {"type": "text_delta", "text": FINAL_TEXT}
        ending = {"stop_reason": "tool_use" if step else "end_turn", "stop_sequence": None}
        tokens = {"input_tokens": 10, "output_tokens": 5}
        head = {
            "type": "message",
            "id": f"msg_{len(self.prompts):04}",
            "model": body["model"],
            "role": "assistant",
            "usage": tokens,
        }
        if not body.get("stream"):
            return _json(head | ending | {"content": [whole]})
        return _named_events(
            ("message_start", {"message": head | {"content": []}}),
            ("content_block_start", {"index": 0, "content_block": opening}),
            ("content_block_delta", {"index": 0, "delta": rest}),
            ("content_block_stop", {"index": 0}),
            ("message_delta", {"delta": ending, "usage": tokens}),
            ("message_stop", {}),
        )

    def _responses(self, body):
        history = [entry for entry in body["input"] if isinstance(entry, dict)]
        results = [entry.get("output", "") for entry in history if entry.get("type", "").endswith("call_output")]
        tools = any(holder.get("tools") for holder in (body, *history))  # Codex offers them inside the input.
        serial = f"{len(self.prompts):04}"
        if step := self._advance(tools, results):
            name, arguments = step
            item = {"id": f"fc_{serial}", "call_id": f"call_{len(results):04}", "name": name, "status": "completed"}
            if name.startswith("mcp__"):  # Codex gives each server a namespace.
                _, server, item["name"] = name.split("__", 2)
                item["namespace"] = f"mcp__{server}"
            elif "." in name:
                item["namespace"], item["name"] = name.split(".")
            if list(arguments) == ["input"]:
                item |= {"type": "custom_tool_call", "input": arguments["input"]}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(arguments)}
        else:
            words = {"type": "output_text", "text": FINAL_TEXT, "annotations": []}
            item = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": [words]}
        text_delta = {"item_id": item["id"], "output_index": 0, "content_index": 0, "delta": FINAL_TEXT}
        head = {"id": f"resp_{serial}", "model": body["model"], "created_at": 0}
        tokens = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        return _named_events(
            ("response.created", {"response": head}),
            ("response.output_item.added", {"output_index": 0, "item": item}),
            *([] if step else [("response.output_text.delta", text_delta)]),
            ("response.output_item.done", {"output_index": 0, "item": item}),
            ("response.completed", {"response": head | {"status": "completed", "output": [item], "usage": tokens}}),
        )

    def _gemini(self, body, stream):
        inner = body.get("request", body)  # Code Assist wraps both the request and the response.
        results = [
            part["functionResponse"].get("response", {})
            for turn in inner["contents"]
            for part in turn.get("parts", [])
            if "functionResponse" in part
        ]
        if step := self._advance(any(tool.get("functionDeclarations") for tool in inner.get("tools", [])), results):
            name, arguments = step
            part = {"functionCall": {"name": name, "args": arguments}}
        elif inner.get("generationConfig", {}).get("responseMimeType") == "application/json":
            # Gemini CLI has a model rate the task before it picks one for the work.
            part = {"text": json.dumps({"complexity_reasoning": FINAL_TEXT, "complexity_score": 1})}
        else:
            part = {"text": FINAL_TEXT}
        answer = {
            "candidates": [{"finishReason": "STOP", "content": {"parts": [part], "role": "model"}}],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
        }
        if inner is not body:
            answer = {"response": answer}
        return _stream(f"data: {json.dumps(answer)}") if stream else _json(answer)


def _text(result):
    """Flatten a tool result, whichever API's shape it has."""
    if isinstance(result, str):
        return result
    if isinstance(result, list):
        return "\n".join(map(_text, result))
    if isinstance(result, dict) and (found := [result[key] for key in TEXT_KEYS if key in result]):
        return _text(found)
    return json.dumps(result)


def _json(value):
    return 200, {"content-type": "application/json"}, json.dumps(value).encode()


def _stream(*records):
    return 200, {"content-type": "text/event-stream"}, "".join(record + "\n\n" for record in records).encode()


def _named_events(*events):
    return _stream(*(f"event: {name}\ndata: {json.dumps({'type': name} | fields)}" for name, fields in events))


def _unzstd(packed):
    """Codex compresses its requests when signed in. Python lacks zstd before 3.14, so borrow the system's library."""
    library = ctypes.CDLL("libzstd.so.1")
    library.ZSTD_decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    library.ZSTD_decompress.restype = ctypes.c_ssize_t  # Errors are small negative numbers.
    room = ctypes.create_string_buffer(16 << 20)
    size = library.ZSTD_decompress(room, len(room), packed, len(packed))
    if size < 0:
        raise ValueError("the request body is not zstd, or is too large")
    return ctypes.string_at(room, size)
