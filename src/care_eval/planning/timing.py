"""The jobs behind the table `seconds`."""

from collections.abc import Sequence

from care_eval.planning.demand import Demand
from care_eval.study.config import Timing
from care_eval.study.fields import Spec
from care_eval.study.keys import digest
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import PromptSet

# A smaller batch leaves a GPU idle, and takes about as long.
_IDLE_BELOW = 4


class TimingJob(Spec):
    prompts: PromptSet
    #: The stems of the generation jobs whose cells it times.
    shards: tuple[str, ...]
    timing: Timing

    @property
    def stem(self) -> str:
        return f"{self.prompts.folder}/{digest(self.shards, self.timing.rounds, self.timing.batch_size)}"

    def seconds(self, generating: Sequence[Demand]) -> float:
        """The estimate follows from the demands of the jobs that it times."""
        samples = (self.timing.rounds + 1) * max(self.timing.batch_size, _IDLE_BELOW)
        return (
            generating[0].load_seconds
            + sum(job.seconds for job in generating) * samples / self.prompts.expected_samples
        )


def timing_jobs(scored: Sequence[ScoreShard], timing: Timing | None) -> list[TimingJob]:
    """One for each model and task, at its first seed."""
    firsts = {job.prompts.setup_key: job for job in reversed(scored)}
    own = (job for job in scored if job is firsts[job.prompts.setup_key])
    return [TimingJob(prompts=job.prompts, shards=job.shards, timing=timing) for job in own] if timing else []
