import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulewright.errors import RulewrightError
from rulewright.ops.build import var
from rulewright.syntax.printer import show
from rulewright_miner.spec import PRESETS, load_spec, parse_spec, preset_names
from tests.support import ROOT

CLEAN = (ROOT / "examples" / "saturating.toml").read_text()


def test_a_preset_is_only_a_file(tmp_path):
    assert {"bool", "bv4", "bv32", "rational", "elementwise"} <= {*preset_names()}
    (tmp_path / "bv4.toml").write_text((PRESETS / "bv4.toml").read_text())
    assert load_spec(tmp_path / "bv4.toml") == load_spec("bv4")


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("-", "x - y"),
        ("neg", "-x"),
        ("np.multiply", "x * y"),
        ("fabs", "abs(x)"),
        ("square", "x ** 2"),
        ("where", "where(condition, x, y)"),
        (".T", "x.T"),
    ],
)
def test_spellings_of_operators(written, text):
    (operator,) = parse_spec(f'operators = ["{written}"]').operators
    assert show(operator.template) == text


def test_an_axis_is_read_at_the_rank_of_its_operand():
    (operator,) = parse_spec('operators = ["sum(x, axis=-1)"]').operators
    terms = [operator.apply(var("v", shape=shape)) for shape in (["n"], ["m", "n"], ["k", "m", "n"])]
    assert [show(term) for term in terms] == ["sum(v)", "sum(v, axis=1)", "sum(v, axis=2)"]


@pytest.mark.parametrize(
    ("text", "elementwise"),
    [
        ('operators = ["+"]', True),
        ('operators = ["+"]\nvariables = ["a[]"]', True),
        ('operators = ["+"]\nvariables = ["A[m, n]"]', False),
        ('operators = ["+"]\nguards = ["x > 0"]', False),
        ('operators = ["f"]\ndefinitions = ["f(a) = a - mean(a)"]', False),
    ],
)
def test_which_specs_are_elementwise(text, elementwise):
    assert parse_spec(text).is_elementwise == elementwise


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('domain = "real"\noperaters = ["+"]', "s.toml:2:1: unknown key `operaters`; did you mean `operators`?"),
        ('operators = ["+",\n  "sqroot"]', "s.toml:2:4: unknown operator `sqroot`; did you mean `sqrt`?"),
        ('operators = ["x + * y"]', "s.toml:1:19: "),
        ('operators = ["^"]', "write a power as `x ** 2`"),
        ('operators = "+"', "s.toml:1:1: `operators` must be a list"),
        ('operators = ["+"', "s.toml:1:17: the spec is not valid TOML"),
        ('operators = ["+"]\ndomain = "flaot32"', "s.toml:2:11: unknown type `flaot32`; did you mean `float32`?"),
        ('operators = ["+"]\ndomain = "int8"\nconstants = [1, 0.5]', "s.toml:3:17: "),
        ('operators = ["+"]\nconstants = ["x"]', "s.toml:2:15: `x` is not a number"),
        ('operators = ["+"]\nvariables = ["x", "x"]', "`x` is declared twice"),
        ('operators = ["+"]\nvariables = []', "s.toml:2:1: the spec has no variables"),
        ('operators = ["f"]\ndefinitions = ["def f(a) = f(a)"]', "s.toml:2:28: `f` calls itself"),
        ('operators = ["a + b + c + d + e"]', "has over 4 operands"),
        ('operators = ["+"]\nsize = "3"', "s.toml:2:1: `size` has the wrong kind of value"),
        ("", "s.toml:1:1: the spec has no operators"),
    ],
)
def test_a_mistake_is_placed_and_explained(text, message):
    with pytest.raises(RulewrightError) as caught:
        parse_spec(text, "s.toml")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(" ", "\t").encode(),
        CLEAN.replace(" ", "\u00a0").encode(),
        CLEAN.replace(" - ", " \u2212 ").replace("uint8", "U8").rstrip().encode(),
        ("# caf\u00e9\n" + CLEAN).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    (tmp_path / "saved.toml").write_bytes(data)
    assert load_spec(tmp_path / "saved.toml").claim() == parse_spec(CLEAN).claim()


WORDS = st.sampled_from(
    ["+", "neg", "x", "x[]", "f", "def f(a) = a", "1", "k: index", "(", "bool", "", "x if x > 0", "1/0"]
)
VALUES = st.one_of(
    WORDS.map(repr), st.lists(WORDS).map(repr), st.sampled_from(["3", "true", "[nan]", "{a = 1}", "[[]]"])
)
KEYS = st.sampled_from(["name", "domain", "size", "variables", "constants", "definitions", "guards", "operators"])


@given(st.one_of(st.text(), st.dictionaries(KEYS, VALUES).map(lambda keys: {"operators": '["+"]', **keys})))
def test_any_text_gives_a_spec_or_a_placed_error(given_text):
    text = given_text if isinstance(given_text, str) else "\n".join(f"{k} = {v}" for k, v in given_text.items())
    try:
        assert parse_spec(text).operators
    except RulewrightError as error:
        assert error.place.line
