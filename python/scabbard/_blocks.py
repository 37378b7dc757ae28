"""Checking a result that comes as a list of content blocks."""

import json
from collections.abc import Callable
from typing import Any


class Blocks:
    """Parts the text and data of a result, which guardrails can read, from its media, which they cannot."""

    def __init__(self, blocks: list[Any], text_block: Callable[[str], Any]) -> None:
        self._blocks = blocks
        self._text_block = text_block
        self.media = [block for block in blocks if _is_media(block)]
        readable = [_content(block) for block in blocks if not _is_media(block)]
        # A lone block stands for the whole result, so that a manifest's pointers lead into it.
        self.value: Any = readable[0] if len(readable) == 1 else readable

    def rebuilt(self, checked: Any) -> list[Any]:
        if checked is self.value:
            return self._blocks
        return [self._text_block(as_text(checked)), *self.media]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_media(block: Any) -> bool:
    """Knows Strands' blocks by their key, and LangChain's by their type."""
    if not isinstance(block, dict):
        return False
    if "type" in block:
        return block["type"] in ("image", "image_url", "audio", "video", "file")
    return not block.keys().isdisjoint(("image", "document", "video", "audio"))


def _content(block: Any) -> Any:
    match block:
        case {"text": content, **rest} | {"json": content, **rest} if rest.keys() <= {"type", "id"}:
            return content
    return block
