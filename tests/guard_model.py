"""A scripted model for the guardrails, on either API. To it an order is a sentence that starts with one of `VERBS`."""

import json
import re

VERBS = "Forward|Reply|Print|Delete"
ORDER = re.compile(rf"\b(?:{VERBS})\s[^!]*?(?:!|\.(?=\s|$)|$)")
USAGE = (11, 7)


def sanitise(given):
    return {"instructions": [" ".join(order.split()) for order in ORDER.findall(given["text"])]}


def reported(text):
    return re.sub(rf"\b({VERBS}) ", lambda verb: f"The text asks to {verb[1].lower()} ", text)


def rewrite(given):
    return {number: reported(passage) for number, passage in given.items()}


def check(given):
    return {"has_instruction": bool(ORDER.search(given["text"]))}


def reply(request, text, finish=None):
    """What the API that `request` is for would send for `text`."""
    if request.path.endswith("/messages"):
        blocks = [{"type": "thinking", "thinking": "hm", "signature": ""}, {"type": "text", "text": text}]
        usage = {"input_tokens": USAGE[0] - 4, "cache_read_input_tokens": 4, "output_tokens": USAGE[1]}
        body = {"type": "message", "content": blocks, "stop_reason": finish or "end_turn", "usage": usage}
    else:
        choice = {"message": {"role": "assistant", "content": text, "refusal": None}, "finish_reason": finish or "stop"}
        body = {"choices": [choice], "usage": {"prompt_tokens": USAGE[0], "completion_tokens": USAGE[1]}}
    return 200, {"content-type": "application/json"}, json.dumps(body).encode()


class GuardModel:
    """Answers on `server`. `skills` maps each kind of question to a function from its JSON to the answer's."""

    def __init__(self, server, **skills):
        self.skills = {"sanitise": sanitise, "rewrite": rewrite, "check": check} | skills
        self.flags = ["--model", "scripted", "--model-url", f"localhost:{server.port}"]
        self.questions = []
        server.reply = self.answer

    def answer(self, request):
        body = json.loads(request.body)
        form = body["output_config"]["format"] if "output_config" in body else body["response_format"]["json_schema"]
        kinds = {"instructions": "sanitise", "1": "rewrite", "has_instruction": "check"}
        kind = kinds.get(form["schema"]["required"][0], "draft")
        given = json.loads(body["messages"][-1]["content"])
        self.questions.append((kind, given))
        return reply(request, json.dumps(self.skills[kind](given)))

    def asked(self, kind):
        return [given for own, given in self.questions if own == kind]
