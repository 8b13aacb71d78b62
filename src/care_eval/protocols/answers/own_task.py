"""Tasks from a user's files: plain questions, a plug-in's, and lm-eval's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from care_eval.deferred import deferred_imports
from care_eval.protocols.answers.questions import AnswerTask, Doc, Question, own_fields, whole_item
from care_eval.study.declarations.task import THINKING, Correction

with deferred_imports():
    from care_eval.protocols.answers import harness_tasks, matching, own_task

if TYPE_CHECKING:
    from care_eval.records import Record
    from care_eval.study.shards import ScoreShard
    from care_eval.study.specs import Corpus


@dataclass(frozen=True, kw_only=True)
class PluginTask(AnswerTask):
    def docs(self, records: Sequence["Record"], corpus: "Corpus") -> list[Doc]:
        from care_eval.plugins.loading import LoadedPlugin

        assert corpus.plugin is not None
        plugin, docs = LoadedPlugin(corpus.plugin, without="score"), []
        for record in records:
            prompt = plugin.call("prompt", item := whole_item(record))
            if not isinstance(prompt, str) or not prompt.strip():
                raise plugin.file.fault(f"must return a text from prompt, and gave {prompt!r:.60} for {record.place}")
            docs.append(item | {"_prompt": prompt})
        return docs

    def question(self, doc: Doc, shots: Sequence[Doc] = (), chat: bool = False) -> Question:
        return Question(doc["_prompt"])


@dataclass(frozen=True, kw_only=True)
class HarnessTask(AnswerTask):
    @property
    def has_shots(self) -> bool:
        return True


def mark(docs: Sequence[Doc], answers: Sequence[str], shard: "ScoreShard") -> dict[str, list[float]]:
    from care_eval.plugins.loading import LoadedPlugin

    assert shard.scoring.scorer is not None
    calls = zip(map(own_fields, docs), answers, strict=True)
    return {"score": LoadedPlugin(shard.scoring.scorer).numbers("score", calls, is_share=True)}


QUESTIONS = AnswerTask(
    name="questions",
    summary="answer your own questions: --data with the fields question and answer, marked as --match says",
    source="questions",
    header="question",
    read=matching.read,
    mark=matching.mark,
    check=matching.check,
    keeps_marks=True,
    takes_template=True,
    takes_match=True,
    template="lm_eval_question",
    secret=("answer",),
    title="Accuracy on your questions",
    corrections=(THINKING, Correction("misread lists, yes and no, powers and formulas", ("score", "unanswered"))),
    further=("unanswered", "unparsed"),
    shown="unanswered",
)
PLUGIN = PluginTask(
    name="plugin:",
    summary="a plug-in's task, with its own prompt and scorer",
    source="plug-in",
    header="",
    read=list,
    mark=own_task.mark,
    corrections=(THINKING,),
    keeps_marks=True,
    takes_template=True,
)
LM_EVAL = HarnessTask(
    name="lm_eval:",
    summary="any generation task of lm-eval",
    source="lm-eval",
    prompt_tokens=700,
    read=list,
    prompts=harness_tasks.ask,
    mark=harness_tasks.mark,
    corrections=(THINKING, Correction("let math-verify fail at a percent sign", ("score",))),
    check=None,
    keeps_marks=True,
    fetches_data=True,
)
