from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from loopfuse.integrations.langchain import Loopfuse, verdict_of

from . import MODEL, TOKENS_IN, TOKENS_OUT, Outcome, result_lines

USAGE = {
    "input_tokens": TOKENS_IN,
    "output_tokens": TOKENS_OUT,
    "total_tokens": TOKENS_IN + TOKENS_OUT,
}


def outline(messages):
    lines = []
    for message in messages:
        if isinstance(message, ToolMessage):
            lines += result_lines(message.tool_call_id, message.text)
        elif isinstance(message, AIMessage):
            calls = [("call", call["id"]) for call in message.tool_calls]
            lines += calls or [("reply", message.text)]
        else:
            lines.append(("user", message.text))
    return lines


class Model(BaseChatModel):
    script: Any
    tool: str = "search"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        made = self.script.reply(lambda: outline(messages))
        text, queries = (made, {}) if isinstance(made, str) else ("", made)
        reply = AIMessage(
            text,
            tool_calls=[
                {"name": self.tool, "args": {"query": query}, "id": call_id}
                for call_id, query in queries.items()
            ],
            usage_metadata=USAGE,
            response_metadata={"model_name": MODEL},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def search_tool(search):
    def run(query: str) -> str:
        return search(query)

    return StructuredTool.from_function(run, name="search", description="Search the web.")


class Agent:
    def __init__(self, script, search, **options):
        self.graph = self.build(Model(script=script), search_tool(search), options)
        self.threaded = self.graph.copy({"checkpointer": InMemorySaver()})

    def build(self, model, tool, options):
        if fallback := options.get("fallback"):
            options["fallback"] = Model(script=fallback)
        return create_agent(model, [tool], middleware=[Loopfuse(**options)] if options else [])

    def run(self, prompt, history=(), thread=None):
        graph, *arguments = self._start(prompt, history, thread)
        return self._outcome(graph.invoke(*arguments))

    async def arun(self, prompt, history=(), thread=None, stream=False):
        graph, *arguments = self._start(prompt, history, thread)
        if not stream:
            return self._outcome(await graph.ainvoke(*arguments))
        chunks = graph.astream(*arguments, stream_mode=["messages", "values"])
        return self._outcome([chunk async for mode, chunk in chunks if mode == "values"][-1])

    def _start(self, prompt, history, thread):
        state = {"messages": [*history, HumanMessage(prompt)]}
        if thread is None:
            return self.graph, state
        return self.threaded, state, {"configurable": {"thread_id": thread}}

    @staticmethod
    def _outcome(state):
        return Outcome(state["messages"][-1].text, verdict_of(state), state["messages"])
