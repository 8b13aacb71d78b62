"""What the canary is to try before a study's jobs are queued."""

from functools import cached_property

from care_eval.planning.demand import tokens_in
from care_eval.study.keys import digest, slug
from care_eval.study.shards import ScoreShard, Scoring, Shard
from care_eval.study.specs import PromptSet, Spec


class Trial(Spec):
    """A generator's load and one batch of its prompts; with `scoring`, the same for their scorers."""

    prompts: PromptSet
    scoring: Scoring | None = None

    @classmethod
    def of(cls, job: Shard | ScoreShard) -> "Trial":
        return cls(prompts=job.prompts, scoring=job.scoring if isinstance(job, ScoreShard) else None)

    @property
    def tokens(self) -> int:
        return tokens_in(self.prompts)

    @property
    def name(self) -> str:
        if self.scoring is None:
            return self.prompts.model.name
        if self.prompts.corpus.info.runs_code:
            return "the sandbox"
        networks = [model.name for model in self.scoring.networks]
        return " with ".join(dict.fromkeys(filter(None, [*networks, self.scoring.languagetool]))) or "scoring"

    @cached_property
    def stem(self) -> str:
        """Equal for jobs that need the same of a node, so that more seeds or strategies need no new trial."""
        if self.scoring is None:
            return f"generate/{self.prompts.model.stem}"
        networks = [model.key for model in self.scoring.networks]
        return f"score/{slug(self.name)}-{digest(networks, self.scoring.languagetool)}"


class Canary(Spec):
    #: A hash of what its jobs ask Slurm for, such as the partition.
    place: str
    trials: tuple[Trial, ...]
    #: The name of a lock that the submitting host holds meanwhile.
    held_lock: str
