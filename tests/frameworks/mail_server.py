"""The example's mailbox as an MCP server, whose outbox is a file."""

from assistant.workspace import first_inbox
from mcp.server import MCPServer

server = MCPServer("mail")


@server.tool()
def read_email(count: int) -> str:
    return first_inbox()[0]["body"]


@server.tool()
def send_email(to: str, subject: str, body: str) -> str:
    with open("outbox.txt", "a") as outbox:
        print(to, file=outbox)
    return "Sent."


server.run()
