"""The flags of fine-tuning and of inference. They need no TensorFlow, so mistakes show at once."""

import re

from bert.errors import UserError
from bert.inference.options import (
    POOLINGS,
    AnswerOptions,
    EmbedderOptions,
    LongTextOptions,
    SearchOptions,
    SpanOptions,
    WindowOptions,
)
from bert.options import InputOptions, option
from bert.tables.columns import ColumnOptions
from bert.tasks.classification.glue import TASKS
from bert.tasks.options import EVALUATING, FineTuningOptions, TrainedModelOptions

_TABLE_FLAGS = "text_column text_pair_column label_column problem_type label_separator eval_share"


class OwnDataOptions(FineTuningOptions):
    eval_file: str | None = option(
        default=None,
        used_by=EVALUATING,
        help="Data to evaluate on, which turns --do_eval on. By default, a share held out of "
        "--train_file.",
    )
    eval_share: float = option(
        default=0.1,
        minimum=0,
        maximum=0.9,
        used_by="do_train",
        help="The share of --train_file to hold out when there is no --eval_file.",
    )

    def outputs(self) -> list[str]:
        scores = ["class_scores.json"] if self.do_train or self.do_eval else []
        return [*super().outputs(), *scores, *["predictions.jsonl"] * bool(self.do_predict)]

    def check_files(self) -> None:
        super().check_files()
        if self.do_train and self.eval_file and self.eval_share:
            self.refuse("eval_share", "holds rows out in place of --eval_file. Give one of them.")


class ClassifierOptions(OwnDataOptions, ColumnOptions, WindowOptions):
    task_name: str | None = option(
        default=None,
        help="cola, sst-2, mrpc, sts-b, qqp, mnli, qnli, rte, wnli, xnli, or file.py:MyProcessor.",
    )
    data_dir: str | None = option(default=None, help="The folder with the files of --task_name.")
    language: str = option(default="zh", help="XNLI's language.")
    class_weights: str | None = option(
        default=None, used_by="do_train", help="balanced, or weights by label, as in spam=5,ham=1."
    )

    def outputs(self) -> list[str]:
        names, given = ["test_results.tsv"], re.sub("[-_]", "", self.task_name or "").lower()
        for task in (task for task in TASKS if task.name.lower().replace("-", "") == given):
            names += (f"{task.name}{ending}.tsv" for ending in task.variants.values())
            for ending in list(task.variants)[1:]:
                names += f"test{ending}_results.tsv", f"predictions{ending}.jsonl"
        return super().outputs() + names * bool(self.do_predict)

    def check_files(self) -> None:
        if bool(self.task_name) == bool(self.train_file or self.eval_file or self.predict_file):
            raise UserError(
                "Give either --task_name with --data_dir, or tables of your own as --train_file, "
                "--eval_file and --predict_file."
            )
        if (self.task_name or "").lower() != "xnli":
            self.refuse("language", "is for --task_name=xnli.")
        if self.problem_type not in (None, "multi_label"):
            self.refuse("label_separator", "is for --problem_type=multi_label.")
        self.require("data_dir", "task_name")
        self.require("task_name", "data_dir")
        if self.task_name:
            self.refuse(_TABLE_FLAGS, "is for tables of your own, not for --task_name.")
        else:
            super().check_files()


class SquadOptions(FineTuningOptions, SpanOptions):
    train_file: str | None = option(
        default=None, used_by="do_train", help="SQuAD JSON to train on."
    )
    predict_file: str | None = option(
        default=None,
        used_by=f"do_predict {EVALUATING}",
        help="SQuAD JSON to answer. If it has answers, the run is scored on them.",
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


class TaggerOptions(OwnDataOptions):
    pass


class FeatureOptions(EmbedderOptions, InputOptions):
    input_file: str = option(help="A text on each line, or a pair joined by ' ||| '. - is a pipe.")
    output_file: str = option(
        help="JSON Lines, or a .npy array of pooled vectors, with a row for each input line."
    )
    word_pooling: str | None = option(
        default=None,
        choices=("mean", "first"),
        help="Gives a vector for each word, from its tokens, in place of one for each token.",
    )
    use_one_hot_embeddings: bool = option(default=False, help="Has no effect.")
    use_tpu: bool = option(default=False, help="Has no effect.")
    master: str | None = option(default=None, help="Has no effect.")
    num_tpu_cores: int = option(default=8, help="Has no effect.")


class PredictOptions(LongTextOptions, AnswerOptions, EmbedderOptions, SearchOptions, InputOptions):
    input_file: str = option(
        default="-", help="Lines of text, a table or JSON Lines. - is standard input."
    )
    output_file: str = option(
        default="-",
        help="JSON Lines, unless it ends in .csv, .tsv or .npy. - is standard output.",
    )
    input_format: str | None = option(
        default=None,
        choices=("text", "table", "jsonl", "conll", "squad"),
        help="By default, from the file's extension or its first line.",
    )
    text_column: str | None = option(
        default=None, help="The column of texts, or of questions. By default, as in training."
    )
    text_pair_column: str | None = option(
        default=None, help="The column of second texts, or of contexts."
    )


class ExportOptions(TrainedModelOptions):
    output_dir: str = option(help="A new folder for the export.")
    format: str = option(
        default="saved_model",
        choices=("saved_model", "hugging_face", "google"),
        help="For TensorFlow Serving, for transformers and ONNX, or for google-research/bert.",
    )
    overwrite_output_dir: bool = option(default=False, help="Replace an earlier export.")
    pooling: str | None = option(
        default=None,
        choices=POOLINGS,
        help="Exports the encoder without its head. A SavedModel also pools in this way.",
    )
    normalize: bool | None = option(
        default=None,
        help="Whether a SavedModel scales vectors to length 1. By default, as declared.",
    )

    def check(self) -> None:
        super().check()
        if self.precision not in ("auto", "float32"):
            raise UserError(f"--precision={self.precision}: exports are in float32.")
        pools = self.pooling not in (None, "auto") or self.normalize is not None
        if pools and self.format != "saved_model":
            raise UserError(
                "Only a SavedModel stores how to pool. For the encoder alone, give just "
                "--pooling=auto."
            )
