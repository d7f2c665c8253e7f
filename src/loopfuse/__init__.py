"""Notice when an LLM agent is going in circles, and end it before it burns money."""

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError, LoopfuseError, ModelError
from loopfuse.session import Session
from loopfuse.step import Spending, Step, ToolCall, Usage
from loopfuse.verdict import Action, Kind, LoopDetected, Verdict

__all__ = [
    "Action",
    "Config",
    "ConfigError",
    "Detector",
    "InputError",
    "Kind",
    "LoopDetected",
    "LoopfuseError",
    "ModelError",
    "Session",
    "Spending",
    "Step",
    "ToolCall",
    "Usage",
    "Verdict",
]
