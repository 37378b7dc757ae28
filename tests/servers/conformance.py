"""An MCP server, on the official SDK, with all that the official conformance suite calls for.

It speaks two eras: the old one (2025, with `initialize`) and the new one (2026, with `_meta` on each request).
It needs the other `conformance_*.py` files beside it.
"""

import argparse
import functools
import sys
import warnings

import anyio
import uvicorn
from mcp import MCPDeprecationWarning, MCPError, types
from mcp.server import runner
from mcp.server._streamable_http_modern import handle_modern_request
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="serve Streamable HTTP at /mcp on 127.0.0.1, not stdio")
    parser.add_argument("--era", choices=["old", "new"], help="speak only this era")
    options = parser.parse_args()
    # The suite requires logging, sampling and roots, which the new era deprecates.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    server = build_server()
    if options.port:
        serve_http(server, options.era, options.port)
    else:
        anyio.run(serve_stdio, server, options.era)


def build_server():
    # Importing the files beside this one must leave no cache there.
    sys.dont_write_bytecode = True
    import conformance_content as content
    import conformance_tools as tools

    server = Server(
        "conformance",
        version="1.0.0",
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_list_prompts=content.list_prompts,
        on_get_prompt=content.get_prompt,
        on_completion=content.complete,
        on_list_resources=content.list_resources,
        on_list_resource_templates=content.list_templates,
        on_read_resource=content.read_resource,
        on_subscribe_resource=acknowledge,
        on_unsubscribe_resource=acknowledge,
        on_set_logging_level=acknowledge,
        on_subscriptions_listen=ListenHandler(tools.CHANGES),
    )
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=server.name))
    # The SDK's HTTP transport calls this without arguments, which would declare that no list ever changes.
    server.create_initialization_options = functools.partial(
        server.create_initialization_options, NotificationOptions(prompts_changed=True, tools_changed=True)
    )
    return server


async def acknowledge(context, params):
    return types.EmptyResult()


async def serve_stdio(server, era):
    # With both eras, the first request decides. The SDK has no public way to serve only the new era.
    loops = {None: runner.serve_dual_era_loop, "old": runner.serve_loop, "new": runner._serve_modern_stream}
    async with stdio_server() as (incoming, outgoing), outgoing:
        await loops[era](server, incoming, outgoing, lifespan_state={}, raise_exceptions=False)


def serve_http(server, era, port):
    app = server.streamable_http_app()
    if era == "old":
        server.middleware.insert(0, refuse_new_era)
    elif era == "new":
        guard = server.session_manager.security_settings
        server.session_manager.asgi_app = functools.partial(handle_modern_request, server, guard, False, {})
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=1)


async def refuse_new_era(context, proceed):
    if context.protocol_version in types.version.MODERN_PROTOCOL_VERSIONS:
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found", context.method)
    return await proceed(context)


if __name__ == "__main__":
    main()
