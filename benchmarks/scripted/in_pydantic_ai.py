import json

import pydantic_ai
from pydantic_ai import messages as parts
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from loopfuse.integrations.pydantic_ai import Loopfuse, RunStopped

from . import MODEL, TOKENS_IN, TOKENS_OUT, Outcome, result_lines

_ROLES = {"user-prompt": "user", "text": "reply", "tool-call": "call"}


def outline(messages):
    lines = []
    for part in (part for message in messages for part in message.parts):
        if part.part_kind == "tool-return":
            lines += result_lines(part.tool_call_id, part.model_response_str(wrap_if_error=False))
        elif role := _ROLES.get(part.part_kind):
            lines.append((role, getattr(part, "tool_call_id", None) or str(part.content)))
    return lines


def model_of(script, tool="search"):
    async def respond(messages, info):
        made = script.reply(lambda: outline(messages))
        if isinstance(made, str):
            said = [parts.TextPart(made)]
        else:
            said = [parts.ToolCallPart(tool, {"query": q}, n) for n, q in made.items()]
        usage = RequestUsage(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
        return parts.ModelResponse(said, usage=usage)

    async def stream(messages, info):
        for n, part in enumerate((await respond(messages, info)).parts):
            if isinstance(part, parts.TextPart):
                yield part.content
            else:
                yield {
                    n: DeltaToolCall(tool, json.dumps(part.args), tool_call_id=part.tool_call_id)
                }

    return FunctionModel(respond, stream_function=stream, model_name=MODEL)


class Agent:
    def __init__(self, script, search, **options):
        def run(query: str) -> str:
            return search(query)

        if fallback := options.get("fallback"):
            options["fallback"] = model_of(fallback)
        self.agent = pydantic_ai.Agent(
            model_of(script),
            tools=[pydantic_ai.Tool(run, name="search")],
            capabilities=[Loopfuse(**options)] if options else [],
        )
        self.threads = {}

    def run(self, prompt, history=(), thread=None):
        try:
            result = self.agent.run_sync(prompt, **self._options(history, thread))
        except RunStopped as stop:
            return self._stopped(stop, thread)
        return self._keep(Outcome(result.output, None, result.all_messages()), thread)

    async def arun(self, prompt, history=(), thread=None, stream=False):
        options = self._options(history, thread)
        try:
            if stream:
                async with self.agent.run_stream(prompt, **options) as result:
                    text = await result.get_output()
            else:
                text = (result := await self.agent.run(prompt, **options)).output
        except RunStopped as stop:
            return self._stopped(stop, thread)
        return self._keep(Outcome(text, None, result.all_messages()), thread)

    def _options(self, history, thread):
        return {
            "message_history": self.threads.get(thread, list(history)),
            "conversation_id": thread,
            "usage_limits": UsageLimits(request_limit=None),
        }

    def _stopped(self, stop, thread):
        outcome = Outcome(stop.verdict.message, stop.verdict, stop.conversation.messages)
        return self._keep(outcome, thread)

    def _keep(self, outcome, thread):
        if thread:
            self.threads[thread] = outcome.history
        return outcome
