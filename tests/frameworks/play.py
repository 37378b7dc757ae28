"""`play.py FRAMEWORK first|second` plays scenarios in one process, as imports are slow, and prints what happened."""

import importlib
import json
import sys
import traceback

import scenarios

framework, part = sys.argv[1:3]
module = importlib.import_module(f"with_{framework}")
found = vars(scenarios) | vars(module)
prefix = {"first": "play_", "second": "later_"}[part]
report = {}
for name, scenario in found.items():
    if name.startswith(prefix):
        try:
            report[name.removeprefix(prefix)] = scenario(module.Assistant)
        except Exception:
            report[name.removeprefix(prefix)] = {"crash": traceback.format_exc()}
print(json.dumps(report, default=str))
