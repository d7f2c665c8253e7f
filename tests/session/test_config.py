import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse.config import Config
from loopfuse.errors import ConfigError

TOML = """preset = "strict"
language = "ko"

[budget]
steps = 40
tokens = false

[loops]
same_result = false

[tools."서버.상태"]
polling = true

[prices."gateway/small"]
input = 0.1
output = 0.4
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "loopfuse.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Config.load(path)

    return load


def test_presets():
    default, strict = Config.preset("default"), Config.preset("strict")
    assert default == Config()
    assert (default.budget.steps, default.budget.seconds, default.budget.tokens) == (
        500,
        None,
        None,
    )
    assert (strict.budget.steps, strict.budget.seconds, strict.budget.tokens) == (20, 300, 50_000)
    assert (strict.loops.similar_replies, strict.loops.drift) == (3, "stop")
    with pytest.raises(ConfigError, match="'lax'; choose default or strict"):
        Config.preset("lax")


def test_a_file_overrides_its_preset_key_by_key(load):
    config = load(TOML)
    assert (config.budget.steps, config.budget.seconds, config.budget.tokens) == (40, 300, None)
    assert (config.loops.same_result, config.loops.same_arguments) == (None, 3)
    assert config.tools["서버.상태"].polling


def test_windows_line_ends_and_bom_change_nothing(load):
    assert load("\ufeff" + TOML.replace("\n", "\r\n\r\n")) == load(TOML)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("semantik = false", "semantik: unknown setting; did you mean semantic?"),
        ("[Budget]\nsteps = 3", "Budget: unknown setting; did you mean budget?"),
        ("steps = 3", "did you mean budget.steps?"),
        (
            "[tools.bash]\npoling = true",
            "tools.bash.poling: unknown setting; did you mean polling?",
        ),
        ("[budget]\nsteps = 0", "budget.steps: should be greater than 0, not 0"),
        ("[budget]\nsteps = true", "budget.steps: cannot be true"),
        ("[loops]\npatience = false", "loops.patience: cannot be false"),
        ("[budget]\ncost = nan", "budget.cost"),
        ("[loops]\nnudge_at = 90.0", "is below nudge_at"),
        ("[prices.x]\ninput = 1", "prices.x.output: must be set"),
        ("budget = 5", "budget: should be"),
        ('preset = "lax"', "unknown preset"),
        ("format = 2", "format is 2"),
        ("[budget", "not valid TOML"),
        ("language = '한'".encode("cp949"), "not UTF-8"),
        ('[messages]\nnudge_repet = "x"', "did you mean nudge_repeat?"),
        ('[messages]\nnudge_repeat = "{tol}"', "nudge_repeat has a placeholder {tol}"),
        ('[messages]\nnudge_repeat = "{tool.__class__}"', "has a placeholder"),
        ('[messages]\nstop_budget = "{got}"', "may use only {budget}"),
        ('[messages]\nstop_repeat = "{"', "unmatched brace"),
        ('[messages]\nstop_repeat = " "', "stop_repeat is empty"),
    ],
)
def test_errors_name_the_file_and_the_key(load, text, message):
    with pytest.raises(ConfigError, match=r"loopfuse\.toml: .*" + re.escape(message)):
        load(text)


def test_a_missing_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        Config.load(tmp_path / "none.toml")
    with pytest.raises(ConfigError, match="No such file"):
        Config().save(tmp_path / "none" / "a.toml")


def test_derive_merges_and_validates():
    strict = Config.preset("strict")
    changed = strict.derive(budget={"steps": None}, watch_only=True)
    assert (changed.budget.steps, changed.budget.tokens, changed.watch_only) == (None, 50_000, True)
    assert strict.budget.steps == 20
    with pytest.raises(ConfigError, match=r"budget\.step: .*did you mean steps"):
        strict.derive(budget={"step": 3})


def test_what_is_saved_loads_back(load, tmp_path):
    config = load(TOML).derive(budget={"steps": None}, cache_dir=tmp_path, model=None)
    config.save(tmp_path / "saved.toml")
    assert (tmp_path / "saved.toml").read_text("utf-8").startswith("format = 1\n")
    assert Config.load(tmp_path / "saved.toml") == config


def test_folders_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "mine").mkdir()
    config = load('cache_dir = "cache"\nmodel = "./mine"')
    assert (config.cache_dir, config.model) == (tmp_path / "cache", str(tmp_path / "mine"))


KEYS = st.sampled_from([*Config.model_fields, "steps", "stop", "input", "exempt", "self", "x"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.dictionaries(KEYS, inner, max_size=3) | st.lists(inner, max_size=2),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_settings_are_taken_or_refused_by_name(settings):
    try:
        outcome = Config.preset("strict").derive(**settings)
    except ConfigError as error:
        outcome = str(error)
    assert isinstance(outcome, Config) or outcome.startswith(tuple(settings))
