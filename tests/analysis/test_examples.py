import pandas as pd
from support.cells import joined, made_up

from care_eval.api.comparing import Matchup
from care_eval.cli.compare_command import examples_printout


def examples(written, count=2, nfe=16, **setting):
    """`written` has each strategy's columns, which are the same in both seeds unless they depend on it."""
    cells = joined(
        *(
            made_up(name, 16, spent, [16], seeds=(1, 2), **setting)
            for name, spent in zip(written, (nfe, 16), strict=True)
        )
    )

    def samples_of(rows):
        tables = []
        for strategy, seed in rows[["strategy", "seed"]].to_numpy():
            own = pd.DataFrame(written[strategy]).rename_axis("prompt_id").reset_index().assign(seed=seed)
            named = {"prefix": [f"prompt {n}" for n in own["prompt_id"]], "text": f"by {strategy}"}
            # The order of the rows must not decide which texts meet.
            tables.append(
                pd.DataFrame(named)
                .drop(columns=own.columns, errors="ignore")
                .join(own)[:: 1 if strategy == "none" else -1]
            )
        return pd.concat(tables)

    return Matchup(cells, list(written)).examples(samples_of, count)


def test_both_directions_get_their_largest_ratios_among_the_accepted_texts():
    mine = {"ppl": [2000, 30, 4, 50, 1, 7, 9e9, 12], "accepted": [True] * 6 + [False, True]}
    theirs = {"ppl": [1000, 3, 1, 60, 5, 7, 1, 1], "accepted": [True] * 7 + [False]}
    table = examples({"random_order": mine, "none": theirs})
    assert table[["higher", "prompt_id", "a_value", "b_value"]].to_numpy().tolist() == [
        ["a", 1, 30, 3],
        ["a", 2, 4, 1],
        ["b", 4, 1, 5],
        ["b", 3, 50, 60],
    ]
    (chosen,) = set(table["chosen"])
    assert "Of 16 pairs" in chosen and "random_order has the higher ppl in 6 and none in 4; it is equal in 2" in chosen
    assert "4 are left out" in chosen and "2 of random_order and 2 of none" in chosen


def test_ties_go_by_lot_and_a_side_that_never_wins_gets_no_example():
    written = {"random_order": {"score": [1] * 40}, "none": {"score": [0] * 40}}
    first, again = (examples(written, 5, task="gsm8k", score=0.5) for _ in range(2))
    assert first.equals(again) and first["higher"].tolist() == ["a"] * 5
    assert first["prompt_id"].is_unique and first["prompt_id"].max() > 9


def test_a_pair_without_examples_says_why():
    same = {"random_order": {"ppl": [3, 4]}, "none": {"ppl": [3, 4]}}
    assert "it is equal in 4" in " ".join(examples_printout(examples(same)).split())
    assert "missed the budget" in " ".join(examples_printout(examples(same, nfe=30)).split())


def test_examples_name_their_data_and_what_else_sets_the_sides_apart():
    cells = joined(
        *(
            made_up(name, 16, 16, [16], seeds=(1, 2), corpus=corpus, unmask_temp=temperature).assign(setup=corpus)
            for corpus in ("news.txt", "poems.txt")
            for name, temperature in (("random_order", 0.5), ("none", 0.1))
        )
    )

    def samples_of(rows):
        return rows[["seed"]].assign(prompt_id=0, prefix="", text="", ppl=2.0)

    table = Matchup(cells, ["random_order", "none"], allow_unequal_temp=True).examples(samples_of, 1)
    printed = " ".join(examples_printout(table).split())
    assert table["corpus"].tolist() == ["news.txt", "poems.txt"] and "news.txt" in printed and "poems.txt" in printed
    assert printed.count("(unequal unmask_temp: 0.5 against 0.1") == 2


def test_a_text_can_neither_steer_the_terminal_nor_pass_for_our_lines():
    text = "\x1b[2J\x9b\rb\u202e\nnone has the higher ppl: [red]é"
    printed = examples_printout(examples({"random_order": {"ppl": [9], "text": [text]}, "none": {"ppl": [3]}}))
    assert printed.replace("\n", "").isprintable()
    assert printed.splitlines()[-3:-1] == [
        r"  random_order | \x1b[2J\x9b\rb\u202e",
        "               | none has the higher ppl: [red]é",
    ]
