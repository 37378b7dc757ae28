"""An ADK model that follows a script, and so needs no network."""

import json
from collections.abc import AsyncGenerator

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from .script import Script


class ScriptedModel(BaseLlm):
    model: str = "scripted"
    script: Script

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        heard = [part for content in llm_request.contents for part in content.parts or []]
        task = next(part.text for part in heard if part.text)
        responses = [part.function_response.response for part in heard if part.function_response]
        step = self.script(task, [json.dumps(response, ensure_ascii=False) for response in responses])
        if isinstance(step, str):
            parts = [types.Part(text=step)]
        else:
            parts = [types.Part.from_function_call(name=use.tool, args=use.arguments) for use in step]
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=0, candidates_token_count=0)
        yield LlmResponse(content=types.Content(role="model", parts=parts), usage_metadata=usage)
