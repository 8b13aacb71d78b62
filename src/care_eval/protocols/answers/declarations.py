"""The tasks with answers, and their metric. A further task is one file in this folder, named NAME_task.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from care_eval.deferred import deferred_imports
from care_eval.protocols.answers.items import Doc, Question, own_fields, whole_item
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.study.declarations.metric import SHARE, Metric
from care_eval.study.declarations.task import THINKING, ScorerCorrection, Task

with deferred_imports():
    from care_eval.plugins.loading import LoadedPlugin
    from care_eval.protocols.answers import harness_tasks, hellaswag, matching, maths, programs
    from care_eval.protocols.answers.marks import answer_scorer, answers_by_sample, results_of

if TYPE_CHECKING:
    from care_eval.records import Record
    from care_eval.study.shards import ScoreShard
    from care_eval.study.specs import Corpus


SCORE = Metric("score", "Accuracy", of="answers", higher=True, gap=0.05, anova=True, human="", within=SHARE)


HUMANEVAL = AnswerTask(
    name="humaneval",
    summary="write Python functions; pass@1, in a sandbox and only with --allow_code_execution",
    source="openai/openai_humaneval",
    files="*test*.parquet",
    header="entry_point",
    items=164,
    prompt_tokens=250,
    read=programs.read_humaneval,
    ask=programs.ask_humaneval,
    mark=programs.mark,
    read_out=programs.read_out,
    runs_code=True,
    takes_template=True,
    secret=("canonical_solution", "test"),
    corrections=(
        ScorerCorrection("missed code among prose and fences, and ran it without numpy", ("score", "timed_out")),
        THINKING,
    ),
    title="HumanEval pass@1",
    further=("unanswered", "timed_out", "missing_module"),
    shown="timed_out missing_module?",
)
GSM8K = AnswerTask(
    name="gsm8k",
    summary="solve grade-school word problems after four worked examples",
    source="openai/gsm8k",
    files="main/*.parquet",
    header="question",
    shots=4,
    takes_template=True,
    secret=("answer",),
    prompt_tokens=700,
    read=maths.read_gsm8k,
    ask=maths.ask_gsm8k,
    mark=maths.mark_gsm8k,
    extract=maths.extract_gsm8k,
    read_out=maths.read_out_gsm8k,
    stop=("Question:",),
    corrections=(
        ScorerCorrection("misread headings, boxes and LaTeX's numbers", ("score_numeric", "unanswered")),
        THINKING,
        ScorerCorrection("misread powers and mixed numbers", ("score_numeric", "unanswered")),
    ),
    title="GSM8K accuracy, by default with four worked examples",
    caption="score is lm-eval's flexible-extract and score_strict its strict-match, which compare strings; "
    "score_numeric compares numbers.",
    further=("score_strict", "score_numeric", "unanswered"),
    shown="score_strict score_numeric",
)
HELLASWAG = AnswerTask(
    name="hellaswag",
    summary="choose a story's ending, by a generated letter and by the masked likelihood",
    source="Rowan/hellaswag",
    files="*validation*.parquet",
    split="validation",
    read=hellaswag.read,
    ask=hellaswag.ask,
    mark=hellaswag.mark,
    extract=hellaswag.extract,
    read_out=hellaswag.read_out,
    estimate=hellaswag.estimate_likelihoods,
    stop=("Which ending",),
    corrections=(
        ScorerCorrection("missed some letters and took rejected ones", ("score", "unanswered")),
        THINKING,
        ScorerCorrection("missed a letter that stands before a rejected one", ("score", "unanswered")),
    ),
    title="HellaSwag accuracy",
    caption="score is that of a generated letter. score_likelihood and score_likelihood_norm are lm-eval's acc and "
    "acc_norm by the masked likelihood, which no strategy changes.",
    further=("score_likelihood", "score_likelihood_norm", "nfe_likelihood", "unanswered"),
    shown="unanswered score_likelihood score_likelihood_norm",
)
MATH500 = AnswerTask(
    name="math500",
    summary="solve competition problems in mathematics after four worked examples",
    source="HuggingFaceH4/MATH-500",
    files="test.jsonl",
    header="problem",
    items=500,
    prompt_tokens=800,
    read=maths.read_math500,
    mark=maths.mark_math500,
    extract=maths.extract_math500,
    read_out=maths.read_out_math500,
    keeps_marks=True,
    takes_template=True,
    template="lm_eval_minerva",
    secret=("answer", "solution"),
    corrections=(THINKING, ScorerCorrection("misread percentages and bare formulas", ("score", "unanswered"))),
    title="MATH500 accuracy",
    caption="score is math-verify's, which takes any equal form. score_text compares the last box as text.",
    further=("score_text", "unanswered", "unparsed"),
    shown="score_text",
)
MBPP = AnswerTask(
    name="mbpp",
    summary="write short Python programs; pass@1, in a sandbox and only with --allow_code_execution",
    source="google-research-datasets/mbpp",
    files="full/*.parquet",
    header="test_list",
    items=500,
    prompt_tokens=750,
    read=programs.read_mbpp,
    mark=programs.mark,
    read_out=programs.read_out,
    runs_code=True,
    # The reference solution of task 123 takes about four.
    cpu_seconds=15,
    takes_template=True,
    template="lm_eval_mbpp",
    secret=("code",),
    corrections=(THINKING, ScorerCorrection("ran a reply's first code, with its trials", ("score", "timed_out"))),
    title="MBPP pass@1",
    further=("unanswered", "timed_out", "missing_module"),
    shown="timed_out missing_module?",
)


@dataclass(frozen=True, kw_only=True)
class PluginTask(AnswerTask):
    def docs(self, records: Sequence["Record"], corpus: "Corpus") -> list[Doc]:
        """Each item also keeps the prompt that the corpus's plug-in makes of it."""
        assert corpus.plugin is not None
        plugin, docs = LoadedPlugin(corpus.plugin, without="score"), super().docs(records, corpus)
        for record, doc in zip(records, docs, strict=True):
            prompt = plugin.call("prompt", doc)
            if not isinstance(prompt, str) or not prompt.strip():
                raise plugin.file.fault(f"must return a text from prompt, and gave {prompt!r:.60} for {record.place}")
            doc["_prompt"] = prompt
        return docs


def _mark_by_plugin(docs: Sequence[Doc], answers: Sequence[str], shard: "ScoreShard") -> dict[str, list[float]]:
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
    extract=matching.extract,
    read_out=matching.read_out,
    check=matching.check,
    keeps_marks=True,
    takes_template=True,
    takes_match=True,
    template="lm_eval_question",
    secret=("answer",),
    title="Accuracy on your questions",
    corrections=(THINKING, ScorerCorrection("misread lists, yes and no, powers and formulas", ("score", "unanswered"))),
    further=("unanswered", "unparsed"),
    shown="unanswered",
)
PLUGIN = PluginTask(
    name="plugin:",
    summary="a plug-in's task, with its own prompt and scorer",
    source="plug-in",
    header="",
    read=lambda records: [whole_item(record) for record in records],
    ask=lambda doc, shots, chat: Question(doc["_prompt"]),
    mark=_mark_by_plugin,
    corrections=(THINKING,),
    keeps_marks=True,
    takes_template=True,
)
LM_EVAL = Task(
    name="lm_eval:",
    summary="any generation task of lm-eval",
    source="lm-eval",
    prompt_tokens=700,
    prompts=harness_tasks.ask,
    holds_out=True,
    draws_shots=True,
    scorer=answer_scorer,
    by_sample=answers_by_sample,
    mark=harness_tasks.mark,
    results=results_of,
    corrections=(THINKING, ScorerCorrection("let math-verify fail at a percent sign", ("score",))),
    keeps_marks=True,
    fetches_data=True,
)
