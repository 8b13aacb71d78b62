from hypothesis import assume, given, settings
from hypothesis import strategies as st

from care_eval.errors import UserError
from care_eval.study.declarations.strategy import COMMON
from care_eval.study.strategies import STRATEGIES, parse_strategy

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
# remdm_loop's settings bound one another.
NAMES = sorted(STRATEGIES.keys() - {"remdm_loop", "autoregressive"})


def values_of(setting):
    if isinstance(setting.default, bool):
        return st.booleans()
    if setting.default == "info_gain":
        return st.sampled_from(["info_gain", "lookum"])
    if setting.whole:
        return st.integers(setting.at_least, setting.at_most)
    low, high = max(setting.above, setting.at_least), min(setting.below, setting.at_most, 1e30)
    return st.floats(low, high, exclude_min=low == setting.above, exclude_max=high == setting.below)


@st.composite
def strategies(draw):
    name = draw(st.sampled_from(NAMES))
    info = STRATEGIES[name]
    values = {key: values_of(setting) for key, setting in (info.settings | COMMON).items() if key != "cache"}
    delayed = [] if info.remasks and info.reads_visible else ["dkv", "dkv3"]
    values["cache"] = st.sampled_from(["prefix", "dual"] * (not info.reopens_blocks) + delayed)
    if info.reopens_blocks or name == "best_of":
        values["stop_at_end"] = st.just(False)
    if info.sampler:
        del values["cache"]
    if not info.can_defer_ends:
        del values["ends_last"]
    chosen = draw(st.fixed_dictionaries({}, optional=values))
    assume(chosen.get("block") != 0 or "cache" not in chosen)
    return name, chosen


def spell(name, chosen, data):
    def number(value):
        if isinstance(value, str):
            return data.draw(st.sampled_from([value, f" {value} "]))
        forms = [str(value).upper()] if isinstance(value, bool) else [f"{value:.17e}", f" {float(value)} "]
        return data.draw(st.sampled_from([str(value), *forms]))

    return f"{name}: " + ", ".join(f"{key}={number(chosen[key])}" for key in data.draw(st.permutations(list(chosen))))


@seeded
@given(strategies(), st.data())
def test_every_spelling_gives_the_values_and_one_name_that_keeps_them(strategy, data):
    name, chosen = strategy
    defaults = {key: setting.default for key, setting in STRATEGIES[name].settings.items()}
    defaults |= {"block": 32} if "cache" in chosen else {}
    expected = name, defaults | {key: value for key, value in chosen.items() if value or key not in COMMON}
    one, other = spell(name, chosen, data), spell(name, chosen, data)
    canonical = parse_strategy(one).canonical().text
    assert [(each.title, each.settings) for each in map(parse_strategy, (one, canonical))] == [expected, expected]
    assert parse_strategy(other).canonical().text == parse_strategy(canonical).canonical().text == canonical
    if not any(isinstance(value, bool) for value in chosen.values()):
        assert parse_strategy(one).spelling == parse_strategy(other).spelling


_SCRAPS = ["twin:", "random", "best_of", "rcr", "fraction=", "block=", "cfg=", "k=", "nan", "1e999", *":,= -.012é"]


@settings(seeded, max_examples=400)
@given(st.sampled_from(["", "random:", "best_of:", "twin:rcr:"]), st.lists(st.sampled_from(_SCRAPS), max_size=5))
def test_any_text_is_refused_by_a_message_or_has_a_stable_name(start, scraps):
    try:
        canonical = parse_strategy(start + "".join(scraps)).canonical().text
    except UserError as error:
        assert str(error).endswith(".")
    else:
        assert parse_strategy(canonical).canonical().text == canonical
