import argparse
import dataclasses
from types import SimpleNamespace
from typing import Annotated

import attrs
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr

from loopfuse import ToolCall

SECRET = "swordfish"


class Plain:
    def __init__(self, code):
        self.user, self._code = "alice", code


class Slotted:
    __slots__ = ("__code", "user")

    def __init__(self, code):
        self.user, self.__code = "alice", code


class PrintsAll(Plain):
    def __repr__(self):
        return f"PrintsAll({vars(self)})"


class PrintsLittle:
    def __init__(self, code):
        self.code = code

    def __repr__(self):
        return "alice ***"


@dataclasses.dataclass
class NoRepr:
    code: str = dataclasses.field(repr=False)
    user: str = "alice"


@dataclasses.dataclass(slots=True)
class Underscored:
    _code: str
    user: str = "alice"


@dataclasses.dataclass
class OwnRepr:
    code: str

    def __repr__(self):
        return "alice"


@dataclasses.dataclass
class AnnotatedField:
    code: Annotated[str, Field(exclude=True)]
    user: str = "alice"


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    code: str = Field(exclude=True)
    user: str = "alice"


@attrs.define
class Attrs:
    code: str = attrs.field(repr=False)
    user: str = "alice"


@attrs.define
class AttrsMasked:
    code: str = attrs.field(repr=lambda _: "***")
    user: str = "alice"


class Struct(msgspec.Struct):
    _code: str
    user: str = "alice"


class Model(BaseModel):
    user: str = "alice"
    excluded: str = Field("", exclude=True)
    unprinted: str = Field("", repr=False)
    wrapped: SecretStr | None = None
    _private: str = PrivateAttr("")


def private(code):
    model = Model()
    model._private = code
    return model


class Holder:
    def __init__(self, inner):
        self.inner = inner

    def __str__(self):
        return f"Holder({self.inner!r})"


MAKERS = {
    **{kind.__name__: kind for kind in (Plain, Slotted, PrintsAll, PrintsLittle, NoRepr, OwnRepr)},
    **{kind.__name__: kind for kind in (Underscored, AnnotatedField, PydanticDataclass, Struct)},
    **{kind.__name__: kind for kind in (Attrs, AttrsMasked, SecretStr)},
    "excluded": lambda code: Model(excluded=code),
    "unprinted": lambda code: Model(unprinted=code),
    "wrapped": lambda code: Model(wrapped=code),
    "private": private,
    "namespace": lambda code: SimpleNamespace(user="alice", _code=code),
    "options": lambda code: argparse.Namespace(user="alice", _code=code),
    "nested": lambda code: [{"a": ({"b": NoRepr(code)},)}],
    "as a key": lambda code: {Plain(code): 1},
    "in an exception": lambda code: ValueError(Underscored(code)),
    "in a printed object": lambda code: Holder(Model(excluded=code)),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def test_hidden_fields_never_leave_the_detector(output, make):
    assert SECRET not in output(make(SECRET), login=make(SECRET))


@pytest.mark.parametrize("kind", [Plain, Slotted, PrintsLittle, NoRepr, Attrs, Struct, private])
def test_the_rest_is_shown(output, kind):
    assert "alice" in output("denied", login=kind(SECRET))


def test_calls_that_differ_only_in_a_hidden_field_are_different_calls(detector, make):
    session = detector.session()
    for code, same in [("one", 0), ("two", 0), ("one", 1)]:
        verdict = session.record(ToolCall(name="look", arguments={"who": make(code)}, result="ok"))
        assert verdict.signals["same_action"] == same


def test_results_that_differ_only_in_a_hidden_field_are_news(detector, make):
    session = detector.session()
    for n in range(20):
        verdict = session.record(ToolCall(name="next", result=make(f"p{n}"), error=False))
        assert (verdict.action, verdict.signals["same_step"]) == ("continue", 0)
