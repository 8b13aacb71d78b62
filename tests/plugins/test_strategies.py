import pytest
from support.plugins import STRATEGIES, save_strategies
from support.studies import Study

from care_eval.errors import UserError

COLUMNS = ["token_ids", "nfe", "remasks"]


def study_of(folder, *strategies, source=STRATEGIES, **grid):
    return Study(folder / "out", {"plugins": [str(save_strategies(folder, source))]}, strategies=strategies, **grid)


def by_strategy(study):
    return {name: rows[COLUMNS].values.tolist() for name, rows in study.samples().groupby("strategy")}


@pytest.mark.parametrize("settings", ["", ":block=8,cfg=0.5"])
def test_plug_ins_that_restate_built_in_strategies_give_their_samples_and_counts(tmp_path, masked_lm, corpus, settings):
    pairs = [(f"{a}{settings}", f"{b}{settings}") for a, b in (("unsure", "high_entropy"), ("confident", "none"))]
    pairs += [("twin:unsure:fraction=0.3", "twin:high_entropy:fraction=0.3")]
    grid = {"models": [str(masked_lm)], "data": str(corpus), "generate_tokens": 16, "unmask_temp": [0.25]}
    found = by_strategy(study_of(tmp_path, *(name for pair in pairs for name in pair), **grid).generate())
    assert [found[own] for own, _ in pairs] == [found[built_in] for _, built_in in pairs]
    assert all(remasks for *_, remasks in found[pairs[0][0]])


def test_settings_in_the_name_and_random_numbers_that_ignore_the_batch(tmp_path):
    strategies = "coin", "coin:chance=0.20", "coin:shared=false", "coin:chance=0", "none"
    found = by_strategy(study_of(tmp_path, *strategies).generate())
    assert set(found) == {"coin", "coin:shared=false", "coin:chance=0", "none"}
    assert [row[0] for row in found["coin:chance=0"]] == [row[0] for row in found["none"]]
    assert found["coin"] != found["coin:shared=false"]
    (tmp_path / "alone").mkdir()
    assert by_strategy(study_of(tmp_path / "alone", *strategies).generate(batch_size=1)) == found


def test_editing_the_file_recomputes_its_cells_only(tmp_path):
    assert study_of(tmp_path, "none", "coin").generate().total("cells_computed") == 2
    assert study_of(tmp_path, "none", "coin").generate().total("cells_computed") == 0
    edited = study_of(tmp_path, "none", "coin", source=STRATEGIES.replace("draws <", "draws >")).score()
    assert (edited.total("cells_computed"), len(edited.cells())) == (1, 2)


def test_an_installed_package_offers_strategies_by_an_entry_point(tmp_path, monkeypatch, command):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").write_text("HALF = 0.5")
    save_strategies(tmp_path / "lab", "from . import HALF\n" + STRATEGIES)
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[care_eval.strategies]\nlab = lab.strategies")
    monkeypatch.syspath_prepend(tmp_path)
    assert "[chance=0.2]" in command("list")[1]
    assert Study(tmp_path / "out", strategies=["unsure"]).generate().samples()["nfe"].tolist() == [15] * 6


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return self.visible[0]",
            r"returned a torch.bool tensor of shape \(16,\). It must be a boolean tensor of shape \(1, 16\)",
        ),
        ("return self.visible[:, self.prompt_length :]", r"shape \(1, 12\)"),
        ("return self.visible.float()", "returned a torch.float32 tensor"),
        ("pass", "returned NoneType"),
        ("return history[-1] != self.mask_id", "selected the prompt, which is the first 4 positions"),
        ("history[-1][0, 0] += 1; return self.visible", "wrote to `history`"),
        ("return self.worst(logits[..., 0] * float('nan'))", "NaN"),
        ("return 1 / 0", "failed in select, line 4: ZeroDivisionError"),
    ],
)
def test_a_fault_names_the_class(tmp_path, body, message):
    source = "import care_eval\nclass Mine(care_eval.RemaskingStrategy):\n"
    source += f" def select(self, logits, history, step):\n  {body}"
    with pytest.raises(UserError, match=f"Mine in .*strategies.py .*{message}"):
        study_of(tmp_path, "Mine", source=source).generate()


@pytest.mark.parametrize(
    ("strategy", "change", "message"),
    [
        ("coins", ("", ""), "Did you mean 'coin'"),
        ("coin:chanse=1", ("", ""), "Did you mean 'chance'"),
        ("coin:shared=2", ("", ""), "true or false"),
        ("coin:warmup=2", ("", ""), "at most 1"),
        ("twin:confident", ("", ""), "never remasks"),
        ("coin:block=1", ("", ""), "12 blocks, so steps must be at least that"),
        ("none", ('"coin"\n', '"random"\n'), "Coin in .* is named 'random', which is taken"),
        ("none", ('"coin"\n', '"a:b"\n'), "Use only letters"),
        ("none", ("chance =", "block ="), "an attribute block"),
    ],
)
def test_a_mistake_is_found_without_running_the_file(tmp_path, strategy, change, message):
    with pytest.raises(UserError, match=message):
        study_of(tmp_path, strategy, source=STRATEGIES.replace(*change) + "\nraise SystemExit")


def test_no_setting_is_silently_ignored(tmp_path):
    def variant(line):
        return STRATEGIES.replace('name = "unsure"', f'name = "unsure"\n    {line}')

    with pytest.raises(UserError, match="Unknown setting of unsure 'fraction'"):
        study_of(tmp_path, "unsure:fraction=0.15", source=variant("fraction = 1 / 2"))
    with pytest.raises(UserError, match="sets extra_pass in __init__"):
        study_of(tmp_path, "unsure", source=variant("def __init__(self): self.extra_pass = False")).generate()
    own = variant("def __init__(self): self.fraction = 0.5")
    with pytest.raises(UserError, match="sets fraction in __init__"):
        study_of(tmp_path, "unsure:fraction=0.3", source=own).generate()
    found = by_strategy(study_of(tmp_path, "unsure", "high_entropy:fraction=0.5", source=own).generate())
    assert found["unsure"] == found["high_entropy:fraction=0.5"]
