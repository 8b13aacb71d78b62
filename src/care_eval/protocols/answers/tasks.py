"""The public benchmarks. A further task is one file in this folder, named NAME_task.py."""

from care_eval.deferred import deferred_imports
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.study.declarations.task import THINKING, Correction

with deferred_imports():
    from care_eval.protocols.answers import gsm8k, hellaswag, maths
    from care_eval.protocols.answers.choices import estimate_likelihoods
    from care_eval.protocols.answers.code import humaneval, mbpp

#: GSM8K's worked examples.
SHOTS = 4

HUMANEVAL = AnswerTask(
    name="humaneval",
    summary="write Python functions; pass@1, in a sandbox and only with --allow_code_execution",
    source="openai/openai_humaneval",
    files="*test*.parquet",
    header="entry_point",
    items=164,
    prompt_tokens=250,
    read=humaneval.read,
    ask=humaneval.ask,
    mark=humaneval.mark,
    runs_code=True,
    takes_template=True,
    secret=("canonical_solution", "test"),
    corrections=(
        Correction("missed code among prose and fences, and ran it without numpy", ("score", "timed_out")),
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
    shots=SHOTS,
    takes_template=True,
    secret=("answer",),
    prompt_tokens=700,
    read=gsm8k.read,
    ask=gsm8k.ask,
    mark=gsm8k.mark,
    stop=("Question:",),
    corrections=(
        Correction("misread headings, boxes and LaTeX's numbers", ("score_numeric", "unanswered")),
        THINKING,
        Correction("misread powers and mixed numbers", ("score_numeric", "unanswered")),
    ),
    title="GSM8K accuracy with four worked examples",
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
    estimate=estimate_likelihoods,
    stop=("Which ending",),
    corrections=(
        Correction("missed some letters and took rejected ones", ("score", "unanswered")),
        THINKING,
        Correction("missed a letter that stands before a rejected one", ("score", "unanswered")),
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
    read=maths.read,
    mark=maths.mark,
    keeps_marks=True,
    takes_template=True,
    template="lm_eval_minerva",
    secret=("answer", "solution"),
    corrections=(THINKING, Correction("misread percentages and bare formulas", ("score", "unanswered"))),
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
    read=mbpp.read,
    mark=mbpp.mark,
    runs_code=True,
    # The reference solution of task 123 takes about four.
    cpu_seconds=15,
    takes_template=True,
    template="lm_eval_mbpp",
    secret=("code",),
    corrections=(THINKING, Correction("ran a reply's first code, with its trials", ("score", "timed_out"))),
    title="MBPP pass@1",
    further=("unanswered", "timed_out", "missing_module"),
    shown="timed_out missing_module?",
)
