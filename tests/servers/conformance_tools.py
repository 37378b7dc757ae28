"""The tools that the conformance suite calls. The suite fixes their names, and the keys and fields of questions."""

import inspect

import anyio
from conformance_content import AUDIO, IMAGE, embedded, text
from conformance_questions import ROOTS, form, is_new_era, may_ask, sample
from mcp import MCPError, types
from mcp.server.subscriptions import InMemorySubscriptionBus, PromptsListChanged, ToolsListChanged

CHANGES = InMemorySubscriptionBus()
TOOLS = {}
NAME = form("Who are you?", name="string")
CONFIRM = form("Go ahead?", ok="boolean")
GREETING = sample("Greet the user.")


async def list_tools(context, params):
    return types.ListToolsResult(tools=[describe(name, run) for name, run in TOOLS.items()])


@may_ask
async def call_tool(client, params):
    if not (run := TOOLS.get(params.name)):
        raise MCPError(types.INVALID_PARAMS, f"no tool {params.name}")
    arguments = {name: (params.arguments or {}).get(name) for name in parameters(run)}
    if not all(isinstance(value, str) for value in arguments.values()):
        return failure(f"needs as text: {', '.join(arguments)}")
    result = await run(client, **arguments)
    if isinstance(result, types.CallToolResult):
        return result
    return types.CallToolResult(content=[text(result)] if isinstance(result, str) else result)


def describe(name, run):
    properties = {parameter: {"type": "string"} for parameter in parameters(run)}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return types.Tool(name=name, description=run.__doc__, input_schema=schema)


def parameters(run):
    return list(inspect.signature(run).parameters)[1:]


def failure(reason):
    return types.CallToolResult(content=[text(reason)], is_error=True)


def tool(*names):
    """Lists a function under these names. It returns text, content blocks or a whole result."""

    def add(run):
        TOOLS.update(dict.fromkeys(names, run))
        return run

    return add


@tool("test_simple_text")
async def give_text(client):
    """Returns text."""
    return "A line of text."


@tool("test_image_content")
async def give_image(client):
    """Returns an image."""
    return [IMAGE]


@tool("test_audio_content")
async def give_audio(client):
    """Returns a sound."""
    return [AUDIO]


@tool("test_embedded_resource")
async def give_resource(client):
    """Returns a resource."""
    return [embedded("test://embedded-resource")]


@tool("test_multiple_content_types")
async def give_mixture(client):
    """Returns text, an image and a resource."""
    return [text("A line of text."), IMAGE, embedded("test://mixed-content-resource")]


@tool("test_error_handling")
async def fail(client):
    """Always fails."""
    return failure("Failed, as always.")


@tool("test_tool_with_logging", "test_logging_tool")
async def log(client):
    """Logs three lines."""
    for line in ["one", "two", "three"]:
        await client.context.session.send_log_message("info", line, related_request_id=client.context.request_id)
        await anyio.sleep(0.02)
    return "Logged."


@tool("test_tool_with_progress")
async def report_progress(client):
    """Reports its progress three times."""
    for done in [0, 50, 100]:
        await client.context.session.report_progress(done, 100)
        await anyio.sleep(0.02)
    return "Done."


@tool("test_trigger_tool_change")
async def announce_tools(client):
    """Announces a change of the tool list, which stays as it is."""
    await CHANGES.publish(ToolsListChanged())
    if not is_new_era(client.context):
        await client.context.session.send_tool_list_changed()
    return "Announced."


@tool("test_trigger_prompt_change")
async def announce_prompts(client):
    """Announces a change of the prompt list, which stays as it is."""
    await CHANGES.publish(PromptsListChanged())
    if not is_new_era(client.context):
        await client.context.session.send_prompt_list_changed()
    return "Announced."


@tool("test_sampling")
async def relay_prompt(client, prompt):
    """Puts a prompt to the model."""
    return await client.ask(reply=sample(prompt))


@tool("test_elicitation")
async def relay_message(client, message):
    """Shows the user a message, and asks for a name and an address."""
    return await client.ask(account=form(message, username="string", email="string"))


@tool("test_elicitation_sep1034_defaults")
async def ask_with_defaults(client):
    """Shows a form with a default for each type of field."""
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return await client.ask(profile=form("Is this right?", **fields))


@tool("test_elicitation_sep1330_enums")
async def ask_with_choices(client):
    """Shows a form with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Value {number}"} for number in [1, 2, 3]]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return await client.ask(choices=form("Choose.", **fields))


@tool("test_input_required_result_elicitation", "test_streaming_elicitation")
async def ask_user(client):
    """Asks the user for a name."""
    return await client.ask(user_name=NAME)


@tool("test_input_required_result_sampling", "test_missing_capability")
async def ask_model(client):
    """Asks the model for a capital."""
    return await client.ask(capital_question=sample("Name France's capital."))


@tool("test_input_required_result_list_roots")
async def ask_for_roots(client):
    """Asks for the client's roots."""
    return await client.ask(client_roots=ROOTS)


@tool("test_input_required_result_request_state", "test_input_required_result_tampered_state")
async def ask_with_state(client):
    """Asks the user to confirm, and needs its state back unchanged."""
    return f"state-ok {await client.ask(with_state=True, confirm=CONFIRM)}"


@tool("test_input_required_result_multiple_inputs")
async def ask_at_once(client):
    """Asks one question of each kind at once."""
    return await client.ask(with_state=True, user_name=NAME, greeting=GREETING, client_roots=ROOTS)


@tool("test_input_required_result_multi_round")
async def ask_in_turn(client):
    """Asks the user two questions, one after the other."""
    await client.ask(with_state=True, step1=NAME)
    return await client.ask(with_state=True, step2=form("Which colour?", color="string"))


@tool("test_input_required_result_capabilities")
async def ask_what_is_possible(client):
    """Asks one question of each kind that the client can answer."""
    questions = {"user_name": NAME, "greeting": GREETING, "client_roots": ROOTS}
    return await client.ask(**{key: question for key, question in questions.items() if client.can_answer(question)})
