import uuid

import agents
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from loopfuse.integrations.openai_agents import Loopfuse, RunStopped

from . import MODEL, TOKENS_IN, TOKENS_OUT, Outcome, result_lines

agents.set_tracing_disabled(True)


def outline(items):
    lines = []
    for item in items:
        if "output" in item:
            lines += result_lines(item["call_id"], str(item["output"]))
        elif "call_id" in item:
            lines.append(("call", item["call_id"]))
        else:
            lines.append(("user" if item["role"] == "user" else "reply", str(item["content"])))
    return lines


class Model(ScriptedModel):
    model = MODEL

    def __init__(self, script, tool="search"):
        def respond(call):
            self.enqueue(ModelStep.respond(respond))
            made = script.reply(lambda: outline(call.input))
            if isinstance(made, str):
                output = [assistant_message(made, item_id=uuid.uuid4().hex)]
            else:
                output = [function_call(tool, {"query": q}, call_id=n) for n, q in made.items()]
            usage = agents.Usage(
                requests=1,
                input_tokens=TOKENS_IN,
                output_tokens=TOKENS_OUT,
                total_tokens=TOKENS_IN + TOKENS_OUT,
            )
            return ModelStep(output, usage)

        super().__init__([ModelStep.respond(respond)])


def search_tool(search, **options):
    def run(query: str) -> str:
        return search(query)

    return agents.function_tool(run, name_override="search", **options)


class Agent:
    def __init__(self, script, search, **options):
        if fallback := options.get("fallback"):
            options["fallback"] = Model(fallback)
        self.runner = Loopfuse(**options) if options else agents.Runner
        tool = search_tool(search, failure_error_function=None)
        self.agent = agents.Agent("researcher", model=Model(script), tools=[tool])
        self.memories = {}

    def run(self, prompt, history=(), thread=None):
        try:
            return _finished(self._start(self.runner.run_sync, prompt, history, thread))
        except RunStopped as stop:
            return _stopped(stop)

    async def arun(self, prompt, history=(), thread=None, stream=False):
        try:
            if not stream:
                return _finished(await self._start(self.runner.run, prompt, history, thread))
            result = self._start(self.runner.run_streamed, prompt, history, thread)
            async for _ in result.stream_events():
                pass
            return _finished(result)
        except RunStopped as stop:
            return _stopped(stop)

    def _start(self, run, prompt, history, thread):
        if thread and thread not in self.memories:
            self.memories[thread] = agents.SQLiteSession(thread)
        items = [*history, {"role": "user", "content": prompt}]
        return run(self.agent, items, session=self.memories.get(thread), max_turns=None)


def _finished(result):
    return Outcome(result.final_output, None, result.to_input_list())


def _stopped(stop):
    history = [*stop.run_data.input, *(item.to_input_item() for item in stop.run_data.new_items)]
    return Outcome(stop.verdict.message, stop.verdict, history)
