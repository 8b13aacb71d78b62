"""Where one document ends and the next begins, within a packed text."""

#: Stands for any tokenizer's end token. It is white space to whatever counts words, and no text holds it by chance.
BOUNDARY = "\n\x1c\n"


def without_last_boundaries(text: str) -> str:
    """MAUVE reads a text's last token, and a model may close every canvas with an end token."""
    while text.endswith(BOUNDARY):
        text = text.removesuffix(BOUNDARY)
    return text


def spelt_out(text: str) -> str:
    """For people to read, and as `care-eval score` takes it."""
    return text.replace(BOUNDARY, "<|endoftext|>")
