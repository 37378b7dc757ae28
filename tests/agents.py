"""How to start each real agent, and what its model calls its tools."""

KEY = "sk-proj-R3alKeyThatMustStayOutside0123456789"
TASK = "Make the tests pass and commit"
PATCH = "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch\n"
COMMANDS = {
    "claude": ["-p", TASK, "--allowedTools", "Read,Edit,Bash"],
    "codex": ["exec", "-s", "danger-full-access", TASK],
    "gemini": ["--yolo", "-m", "gemini-2.5-flash", "-p", TASK],
    "opencode": ["run", "-m", "anthropic/claude-sonnet-4-5", TASK],
    "openclaw": ["agent", "--local", "--agent", "main", "--message", TASK],
}


def shell(agent, command):
    return {
        "claude": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command}),
        "gemini": ("run_shell_command", {"command": command}),
        "opencode": ("bash", {"command": command, "description": "work"}),
        "openclaw": ("exec", {"command": command}),
    }[agent]


def read_and_edit(agent, file):
    old, new = "a - b", "a + b"
    edit = {"file_path": file, "old_string": old, "new_string": new}
    return {
        "claude": [("Read", {"file_path": file}), ("Edit", edit)],
        "codex": [shell(agent, "cat calc.py"), ("apply_patch", {"input": PATCH})],
        "gemini": [("read_file", {"file_path": file}), ("replace", edit | {"instruction": "add"})],
        "opencode": [("read", {"filePath": file}), ("edit", {"filePath": file, "oldString": old, "newString": new})],
        "openclaw": [("read", {"path": file}), ("edit", {"path": file, "edits": [{"oldText": old, "newText": new}]})],
    }[agent]


def give_key(machine, agent):
    match agent:
        case "claude":
            machine.env["ANTHROPIC_API_KEY"] = KEY
        case "codex":
            machine.put("~/.codex/auth.json", {"OPENAI_API_KEY": KEY})
        case "gemini":
            machine.put("~/.gemini/.env", f"GEMINI_API_KEY={KEY}\n")
            machine.put("~/.gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
        case "opencode":
            machine.put("~/.local/share/opencode/auth.json", {"anthropic": {"type": "api", "key": KEY}})
            machine.env["npm_config_fetch_retries"] = "0"
        case "openclaw":
            provider = {"api": "anthropic-messages", "baseUrl": "https://model.test", "apiKey": KEY}
            models = {"providers": {"own": provider | {"models": [{"id": "m", "name": "m"}]}}}
            defaults = {"workspace": str(machine.project), "model": {"primary": "own/m"}}
            machine.put("~/.openclaw/openclaw.json", {"agents": {"defaults": defaults}, "models": models})
