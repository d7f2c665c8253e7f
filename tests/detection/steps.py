from loopfuse import Step, ToolCall


def call(name, arguments, result, text="", *, time=None, error=None):
    made = ToolCall(name=name, arguments=arguments, result=result, error=error)
    return Step(text=text, calls=[made], time=time)


def play(detector, steps, goal=None):
    session = detector.session(goal=goal)
    return [session.observe(step) for step in steps]


def first(verdicts, action):
    return next((verdict.step for verdict in verdicts if verdict.action == action), None)


def flags(verdicts):
    return [verdict for verdict in verdicts if verdict.action != "continue"]
