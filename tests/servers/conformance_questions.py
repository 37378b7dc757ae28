"""Lets a handler put questions to the client in the same way in both eras.

In the old era each question is a request to the client. In the new era the handler stops with an `input_required`
result, and runs again from its start when the client comes back with the answers.
"""

import functools
import json

from mcp import MCPError, types
from mcp.shared.message import ServerMessageMetadata

ROOTS = types.ListRootsRequest()
# For each kind of question: the capability that it needs, and the type of its answer.
KINDS = {
    "elicitation/create": ("elicitation", types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsResult),
}


def form(message, **fields):
    """A question for the user. A field is a schema, or only the name of a type."""
    properties = {name: {"type": field} if isinstance(field, str) else field for name, field in fields.items()}
    required = [name for name, field in properties.items() if "default" not in field]
    schema = {"type": "object", "properties": properties, "required": required}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))


def sample(prompt):
    """A question for the client's model."""
    messages = [{"role": "user", "content": {"type": "text", "text": prompt}}]
    return types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=messages, max_tokens=100))


def is_new_era(context):
    return context.protocol_version in types.version.MODERN_PROTOCOL_VERSIONS


def may_ask(handler):
    """Gives a handler a `Client` in place of the request's context."""

    @functools.wraps(handler)
    async def handle(context, params):
        try:
            return await handler(Client(context, params), params)
        except Unanswered as stop:
            return stop.args[0]

    return handle


class Client:
    def __init__(self, context, params):
        self.context, self.params = context, params
        self.answers = json.loads(params.request_state or "{}")

    def can_answer(self, question):
        return getattr(self.context.session.client_capabilities, KINDS[question.method][0], None) is not None

    async def ask(self, with_state=False, **questions):
        """Returns all answers so far, as JSON text. `with_state` ignores answers that come without `requestState`."""
        if lacking := {
            KINDS[question.method][0]: {} for question in questions.values() if not self.can_answer(question)
        }:
            code = types.MISSING_REQUIRED_CLIENT_CAPABILITY if is_new_era(self.context) else types.INVALID_REQUEST
            raise MCPError(code, f"the client lacks {' and '.join(lacking)}", {"requiredCapabilities": lacking})
        for key, question in questions.items():
            if key not in self.answers and (answer := await self.answer(key, question, with_state)):
                self.answers[key] = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
        so_far = json.dumps(self.answers)
        if unanswered := {key: question for key, question in questions.items() if key not in self.answers}:
            state = so_far if with_state else None
            raise Unanswered(types.InputRequiredResult(input_requests=unanswered, request_state=state))
        return so_far

    async def answer(self, key, question, with_state):
        kind = KINDS[question.method][1]
        if not is_new_era(self.context):
            on_this_stream = ServerMessageMetadata(related_request_id=self.context.request_id)
            return await self.context.session.send_request(question, kind, metadata=on_this_stream)
        if with_state and self.params.request_state is None:
            return None
        answer = (self.params.input_responses or {}).get(key)
        return answer if isinstance(answer, kind) else None


class Unanswered(Exception):
    """Carries an `input_required` result out of a handler."""
