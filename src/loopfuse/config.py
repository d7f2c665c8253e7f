"""All settings, as one validated model, with its presets and its TOML form."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from loopfuse.errors import ConfigError
from loopfuse.locales import check_templates
from loopfuse.packaged import MODELS

_FORMAT = 1

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "strict": {
        "loops": {
            "similar_replies": 3,
            "similar_cosine": 0.85,
            "same_state_within": 10,
            "same_arguments": 3,
            "same_result": 4,
            "max_failures": 5,
            "nudge_calls_per_minute": 5,
            "stop_calls_per_minute": 10,
            "drift": "stop",
        },
        "budget": {"steps": 20, "seconds": 300, "tokens": 50_000},
    },
}

THRESHOLDS_FILE = MODELS / "thresholds.json"
_TUNED: dict[str, float] = json.loads(THRESHOLDS_FILE.read_bytes())

Count = Annotated[int, Field(ge=2)]
Cosine = Annotated[float, Field(gt=0, le=1)]
_COUNTED_IN_THE_WINDOW = (
    "same_state_within",
    "same_arguments",
    "same_result",
    "max_failures",
    "nudge_calls_per_minute",
    "stop_calls_per_minute",
)


class Settings(BaseModel):
    """A table of settings: fixed once made, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Loops(Settings):
    """When going in circles leads to a nudge or a stop."""

    window: Annotated[int, Field(ge=8, le=256)] = 32
    """How many earlier steps each step is compared with."""
    nudge_at: PositiveFloat = _TUNED["nudge_at"]
    stop_at: PositiveFloat = _TUNED["stop_at"]
    drain: Annotated[float, Field(gt=0, lt=1)] = _TUNED["drain"]
    """Each step adds its chance of being redundant to the evidence, less this."""
    patience: PositiveInt = 2
    """Steps that an agent gets to recover between a nudge and a stop."""
    stop: bool = True
    """False: loops are nudged, never stopped."""
    max_wait_steps: PositiveInt = 40
    max_wait_seconds: PositiveFloat = 1800
    """A poll that shows no change for this many steps or seconds is dead."""
    drift: Literal["off", "nudge", "stop"] = "nudge"

    similar_replies: Count | None = None
    """Flag this many replies in a row at a cosine of ``similar_cosine`` or more."""
    similar_cosine: Cosine = 0.85
    same_state_within: Count | None = None
    """Flag an action and result that already occurred within this many steps."""
    same_arguments: Count | None = None
    """Flag the nth use of the same arguments."""
    same_result: Count | None = None
    """Flag the nth time that the same result comes back."""
    max_failures: PositiveInt | None = None
    """Flag one tool failing more often than this in a row."""
    nudge_calls_per_minute: Count | None = None
    stop_calls_per_minute: Count | None = None
    """Limits on the rate of any one tool. Parallel calls count once."""

    @model_validator(mode="after")
    def _nudge_comes_first(self) -> Self:
        if self.stop_at < self.nudge_at:
            raise ValueError(f"stop_at ({self.stop_at}) is below nudge_at ({self.nudge_at})")
        for name in _COUNTED_IN_THE_WINDOW:
            if (getattr(self, name) or 0) > self.window:
                raise ValueError(f"{name} is above window ({self.window}), so it can never be met")
        return self


class Tool(Settings):
    """What is special about one tool."""

    exempt: bool = False
    """Its calls are never evidence of a loop. Budgets still count them."""
    polling: bool = False
    """Calling it again and again is waiting, up to the ceilings on waiting."""
    max_repeats: Count | None = None
    """Nudge when it gives the same result to the same call this many times, and not before."""
    max_calls: PositiveInt | None = None
    """Budget of calls in one turn."""
    cooldown: PositiveFloat | None = None
    """When it is hammered, the tool guard rests it for this many seconds instead of stopping."""


class Budget(Settings):
    """Hard limits. ``None`` (``false`` in TOML) switches one off. Costs are in US dollars."""

    steps: PositiveInt | None = 500
    seconds: PositiveFloat | None = None
    """Steps and seconds of one turn."""
    tokens: PositiveInt | None = None
    cost: PositiveFloat | None = None
    """Tokens and cost of one session."""
    cost_alert: PositiveFloat | None = 10
    """No limit: a session that costs more than this is logged and alerted, once."""
    depth: PositiveInt | None = 8
    """Levels of sub-agents below a session."""
    client_tokens_per_hour: PositiveInt | None = None
    client_tokens_per_day: PositiveInt | None = None
    client_cost_per_hour: PositiveFloat | None = None
    client_cost_per_day: PositiveFloat | None = None
    """Over all sessions of one client, in each hour and day of UTC."""


class Price(Settings):
    """US dollars for a million tokens. Cached tokens cost the same as input unless set."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None
    """For a cache that is kept for an hour. The same as ``cache_write`` unless set."""
    web_search: NonNegativeFloat = 0
    """US dollars for one search that the provider runs."""


class Config(Settings):
    """Everything that can be set. A wrong key or value raises ``ConfigError``."""

    semantic: bool = True
    """False: run without the embedding model."""
    model: str | None = None
    """The embedding model: a name or a folder. ``None`` is the multilingual default."""
    cache_dir: Path | None = None
    download: bool = True
    language: Literal["auto", "en", "ko", "ja", "zh"] = "auto"
    """Of messages. ``auto`` follows the script of the goal or the latest human turn."""
    messages: dict[str, str] = Field(default_factory=dict)
    """Templates that replace the shipped ones, in every language."""
    watch_only: bool = False
    """Report verdicts and block nothing."""
    infer_turns: bool = True
    """False: only ``new_turn`` or a new goal starts a turn, never a user message."""
    session_idle_seconds: float = Field(default=86_400, gt=0, le=10**9)
    """A session that is not used for this long loses its window of steps."""
    totals_idle_seconds: float = Field(default=30 * 86_400, gt=0, le=10**9)
    """After this long, it loses its spending and its place in a fed history too."""
    max_sessions: PositiveInt = 10_000
    """Beyond this many in one process, the least used lose their window but not their budget."""
    loops: Loops = Loops()
    tools: dict[str, Tool] = Field(default_factory=dict)
    budget: Budget = Budget()
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name, ahead of the built-in list. ``"*"`` is for models that have no other price."""

    if not TYPE_CHECKING:  # Type checkers keep the signature that the fields give.

        def __init__(self, /, **settings):
            try:
                super().__init__(**settings)
            except ValidationError as error:
                raise ConfigError("; ".join(map(_explain, error.errors()))) from None

    @field_validator("messages")
    @classmethod
    def _templates_fit(cls, templates: dict[str, str]) -> dict[str, str]:
        check_templates(templates)
        return templates

    @field_validator("cache_dir")
    @classmethod
    def _expand_home(cls, folder: Path | None) -> Path | None:
        return folder and folder.expanduser()

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings named ``default`` or ``strict``."""
        if name.lower() not in PRESETS:
            raise ConfigError(f"unknown preset {name!r}; choose {' or '.join(PRESETS)}")
        return cls(**PRESETS[name.lower()])

    def derive(self, /, **changes: Any) -> Self:
        """A validated copy with changes. A dict changes only its keys: ``budget={"steps": 50}``."""
        return type(self)(**_merged(self.model_dump(exclude_unset=True), changes))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a TOML file. It may name a ``preset`` to start from."""
        path = Path(path)
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
            if (found := table.pop("format", _FORMAT)) != _FORMAT:
                raise ConfigError(f"format is {found!r}, and this loopfuse reads format {_FORMAT}")
            config = cls.preset(str(table.pop("preset", "default"))).derive(**_from_toml(table))
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from None
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path}: not valid TOML: {error}") from None
        # A file means the same wherever the program is started.
        folder = path.absolute().parent
        if config.cache_dir:
            config = config.derive(cache_dir=folder / config.cache_dir)
        if config.model and "/" in config.model and (folder / config.model).is_dir():
            config = config.derive(model=str(folder / config.model))
        return config

    def save(self, path: str | Path) -> None:
        """Write the settings that were set as TOML, which ``load`` reads back."""
        import tomli_w

        table = _to_toml(self.model_dump(mode="json", exclude_unset=True))
        try:
            Path(path).write_text(tomli_w.dumps({"format": _FORMAT, **table}), "utf-8")
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def _types_in(table: tuple[Any, ...]) -> dict[str, Any]:
    """The keys that a table may have, and their types. Empty where keys are free, as in tools."""
    found: Any = Config
    for key in table:
        if isinstance(found, type) and issubclass(found, BaseModel) and key in found.model_fields:
            found = found.model_fields[key].annotation
        else:
            found = (None, *get_args(found))[-1]
    return {name: field.annotation for name, field in getattr(found, "model_fields", {}).items()}


def _from_toml(table: dict[str, Any], at: tuple[str, ...] = ()) -> dict[str, Any]:
    """TOML has no null, so ``false`` stands for it. Left alone, booleans would pass as 0 and 1."""
    types = _types_in(at)
    settings = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            settings[key] = _from_toml(value, (*at, key))
        elif isinstance(value, bool) and types.get(key, bool) is not bool:
            if value or type(None) not in get_args(types[key]):
                raise ConfigError(f"{'.'.join((*at, key))}: cannot be {str(value).lower()}")
            settings[key] = None
    return settings


def _to_toml(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_toml(inner) for key, inner in value.items()}
    return False if value is None else value


def _explain(error: Mapping[str, Any]) -> str:
    *table, key = error["loc"]
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        known = {name: name for name in _types_in(tuple(table))}
        if not table:  # It may belong in a table, or be one of the keys that only files have.
            known |= {
                name: f"{at}.{name}" for at in ("loops", "budget") for name in _types_in((at,))
            }
            known["preset"] = "preset (in Python, Config.preset)"
        close = difflib.get_close_matches(str(key).lower(), known, n=1)
        return f"{name}: unknown setting" + (f"; did you mean {known[close[0]]}?" if close else "")
    if error["type"] == "value_error":
        return f"{name}: {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{name}: must be set"
    return f"{name}: {error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
