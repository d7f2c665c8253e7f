from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from loopfuse.integrations.langgraph import Loopfuse

from . import in_langchain


def asking(model):
    def ask(state: MessagesState):
        return {"messages": [model.invoke(state["messages"])]}

    return ask


def graph_of(ask, tools, state=MessagesState):
    graph = StateGraph(state)
    graph.add_node("model", ask).add_node("tools", tools)
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition)


class Agent(in_langchain.Agent):
    def build(self, model, tool, options):
        if not options:
            return graph_of(asking(model), ToolNode([tool])).compile()
        script = options.pop("fallback", None)
        fallback = script and asking(in_langchain.Model(script=script))
        fuse = Loopfuse(**options)
        return graph_of(fuse.node(asking(model), fallback=fallback), fuse.tools([tool])).compile()
