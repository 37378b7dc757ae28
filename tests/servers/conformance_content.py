"""The prompts and resources that the conformance suite reads."""

import json
import re

from conformance_questions import form, is_new_era, may_ask
from mcp import MCPError, types

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
SILENCE = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": SILENCE}
OLD_RESOURCE_NOT_FOUND = -32002

PROMPTS = {
    "test_simple_prompt": ("One line of text.", []),
    "test_prompt_with_arguments": ("Repeats its arguments.", ["arg1", "arg2"]),
    "test_prompt_with_embedded_resource": ("Embeds a resource.", ["resourceUri"]),
    "test_prompt_with_image": ("Shows an image.", []),
    "test_input_required_result_prompt": ("Asks the user for a topic.", []),
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "A line of text."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "A line to subscribe to."},
}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "An embedded line."}}


async def list_prompts(context, params):
    prompts = [
        {"name": name, "description": description, "arguments": [{"name": each, "required": True} for each in needs]}
        for name, (description, needs) in PROMPTS.items()
    ]
    return types.ListPromptsResult(prompts=prompts)


@may_ask
async def get_prompt(client, params):
    match params.name, params.arguments:
        case "test_simple_prompt", _:
            blocks = [text("Say hello.")]
        case "test_prompt_with_arguments", {"arg1": first, "arg2": second}:
            blocks = [text(f"Compare {first} with {second}.")]
        case "test_prompt_with_embedded_resource", {"resourceUri": uri}:
            blocks = [embedded(uri), text("Sum this up.")]
        case "test_prompt_with_image", _:
            blocks = [IMAGE, text("Describe this.")]
        case "test_input_required_result_prompt", _:
            blocks = [text(await client.ask(user_context=form("Which topic?", context="string")))]
        case _:
            raise MCPError(types.INVALID_PARAMS, f"no prompt {params.name} with these arguments")
    return types.GetPromptResult(messages=[{"role": "user", "content": block} for block in blocks])


async def complete(context, params):
    values = [word for word in ["tea", "test", "testing"] if word.startswith(params.argument.value)]
    return types.CompleteResult(completion={"values": values})


async def list_resources(context, params):
    resources = [
        {"uri": uri, "name": uri.removeprefix("test://"), "description": "Never changes.", "mimeType": body["mimeType"]}
        for uri, body in RESOURCES.items()
    ]
    return types.ListResourcesResult(resources=resources)


async def list_templates(context, params):
    template = {"uriTemplate": "test://template/{id}/data", "name": "record", "description": "Holds its own id."}
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    if record := re.fullmatch("test://template/([^/]+)/data", params.uri):
        body = {"mimeType": "application/json", "text": json.dumps({"id": record[1]})}
    elif not (body := RESOURCES.get(params.uri)):
        code = types.INVALID_PARAMS if is_new_era(context) else OLD_RESOURCE_NOT_FOUND
        raise MCPError(code, "no such resource", {"uri": params.uri})
    return types.ReadResourceResult(contents=[{"uri": params.uri} | body])
