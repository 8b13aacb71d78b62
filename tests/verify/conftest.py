import pytest
from support.checkpoints import sotu_texts

from care_eval.tasks import corpora


@pytest.fixture(scope="module")
def quickly():
    """Each of these many small studies would read the whole corpus."""
    texts = sotu_texts()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpora, "sotu_passages", lambda min_words: iter(texts))
        yield
