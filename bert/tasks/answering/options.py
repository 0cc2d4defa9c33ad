"""The flags of `run_squad`, and the settings of `bert.QuestionAnswerer`."""

from bert.files.frames import Source
from bert.inference.options import CandidateOptions
from bert.options import Options, option
from bert.tasks.options import EVALUATING, FineTuningOptions


class SpanOptions(Options):
    """What a model may store as its `decoding`."""

    max_answer_length: int = option(
        default=30, minimum=1, used_by="do_train predict_file", help="The most tokens of an answer."
    )
    null_score_diff_threshold: float = option(
        default=0.0,
        used_by="do_train predict_file",
        help="Give no answer when its score beats the best span's by more than this. Without it, "
        "training tunes it on held-out questions.",
    )


class AnswerOptions(CandidateOptions):
    max_answer_length: int | None = SpanOptions.saved_flag("max_answer_length")
    version_2_with_negative: bool | None = option(
        default=None,
        help="Whether a question may have no answer. By default, from the model or the data.",
    )
    null_score_diff_threshold: float | None = SpanOptions.saved_flag("null_score_diff_threshold")


class SquadOptions(FineTuningOptions):
    max_answer_length: int | None = AnswerOptions.flag("max_answer_length")
    version_2_with_negative: bool | None = AnswerOptions.flag("version_2_with_negative")
    null_score_diff_threshold: float | None = AnswerOptions.flag("null_score_diff_threshold")
    train_file: Source | None = option(
        default=None, used_by="do_train", help="Questions to train on: SQuAD JSON, or a table."
    )
    predict_file: Source | None = option(
        default=None,
        used_by=f"do_predict {EVALUATING}",
        help="Questions to answer. If they have answers, the run is scored on them.",
    )
    doc_stride: int | None = option(
        default=None, minimum=1, help="Tokens between a context's windows: as trained, or 128."
    )
    max_query_length: int | None = option(
        default=None, minimum=1, help="The most tokens of a question: as trained, or 64."
    )
    n_best_size: int = option(
        default=20,
        minimum=1,
        used_by="predict_file",
        help="Answers kept in nbest_predictions.json.",
    )
    verbose_logging: bool = option(
        default=False, used_by="do_train", help="List every example that can't be used."
    )

    def outputs(self) -> list[str]:
        answers = ["predictions.json", "nbest_predictions.json", "null_odds.json"]
        return [*super().outputs(), "eval_results.txt", *answers * bool(self.do_predict)]

    def stage_files(self) -> dict[str, str | None]:
        """Under --do_eval, --predict_file is there to be scored."""
        return {} if self.do_eval else super().stage_files()

    def switches_of(self, name: str) -> list[str]:
        """Scoring and prediction are one pass, which either batch size governs."""
        is_size = name in ("eval_batch_size", "predict_batch_size")
        return ["predict_file"] if is_size else super().switches_of(name)

    @property
    def scoring_flags(self) -> list[str]:
        """Those that are on, and call for a --predict_file with answers."""
        names = ["do_eval"] + ["eval_steps", "early_stopping_patience"] * self.do_train
        return [name for name in names if getattr(self, name)]

    def check_files(self) -> None:
        super().check_files()
        for name in self.scoring_flags:
            self.require(name, "predict_file")
