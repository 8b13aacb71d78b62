"""The part of a corpus that is set aside for tuning, and the rest. No seed or sample count has a say."""

from care_eval.study.keys import digest

#: What a name or a message adds for each part.
PARTS = {"": "", "tuning": " in the fifth for tuning", "test": " outside the fifth for tuning"}


def in_part(document: object, part: str) -> bool:
    return not part or (int(digest("part", document), 16) % 5 == 0) == (part == "tuning")
