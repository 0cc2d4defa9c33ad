"""The flags of `run_classifier`, and the settings of `bert.Classifier`."""

import re

from bert.errors import UserError
from bert.inference.options import PredictorOptions
from bert.options import option
from bert.tables.columns import ColumnOptions
from bert.tasks.classification.glue import TASKS
from bert.tasks.distillation.options import StudentOptions
from bert.tasks.options import OwnDataOptions

TRIALS_FILE, SUSPECTS_FILE = "trials.safetensors", "suspect_labels.csv"
_TABLE_FLAGS = (
    "text_column text_pair_column label_column header problem_type label_separator eval_share folds"
)


class LongTextOptions(PredictorOptions):
    long_text: str = option(
        default="auto",
        choices=("auto", "cut", "windows"),
        help="Whether a classifier cuts text past the length, or reads it in windows. auto cuts, "
        "unless the model was trained with windows.",
    )


class ClassifierOptions(StudentOptions, OwnDataOptions):
    text_column: str | None = ColumnOptions.flag("text_column")
    text_pair_column: str | None = ColumnOptions.flag("text_pair_column")
    label_column: str | None = ColumnOptions.flag("label_column")
    header: bool | None = ColumnOptions.flag("header")
    problem_type: str | None = ColumnOptions.flag("problem_type")
    label_separator: str | None = ColumnOptions.flag("label_separator")
    long_text: str = LongTextOptions.flag("long_text")
    task_name: str | None = option(
        default=None,
        help="cola, sst-2, mrpc, sts-b, qqp, mnli, qnli, rte, wnli, xnli, or file.py:MyProcessor.",
    )
    data_dir: str | None = option(default=None, help="The folder with the files of --task_name.")
    language: str = option(default="zh", help="XNLI's language.")
    class_weights: str | None = option(
        default=None, used_by="do_train", help="balanced, or weights by label, as in spam=5,ham=1."
    )

    pooling: str | None = option(
        default=None,
        choices=("auto", "mean", "cls", "max", "pooler"),
        used_by="do_train",
        help="What the head reads. auto is the pooler for pairs and for --task_name. For single "
        "texts it is what an embedding model declares, or else the mean of the tokens' states.",
    )

    metric: str | None = option(
        default=None,
        used_by="do_train",
        help="What picks the model and its thresholds, such as accuracy, macro_f1 or matthews. "
        "By default, one that suits the labels.",
    )
    folds: int | None = option(
        default=None,
        minimum=2,
        maximum=100,
        used_by="do_train",
        help="Cross-validate in so many folds, list the rows whose labels are probably wrong, and "
        "then train on all rows.",
    )

    def outputs(self) -> list[str]:
        names, given = ["test_results.tsv"], re.sub("[-_]", "", self.task_name or "").lower()
        for task in (task for task in TASKS if task.name.lower().replace("-", "") == given):
            names += (f"{task.name}{ending}.tsv" for ending in task.variants.values())
            for ending in list(task.variants)[1:]:
                names += f"test{ending}_results.tsv", f"predictions{ending}.jsonl"
        of_trials = [TRIALS_FILE] * self.do_train + [SUSPECTS_FILE] * bool(self.folds)
        return super().outputs() + names * bool(self.do_predict) + of_trials

    def check_files(self) -> None:
        tables = self.train_file or self.eval_file or self.predict_file
        if (self.task_name and tables) or not (self.task_name or tables or self.unlabeled_file):
            raise UserError(
                "Give either --task_name with --data_dir, or tables of your own as --train_file, "
                "--eval_file and --predict_file."
            )
        if (self.task_name or "").lower() != "xnli":
            self.refuse("language", "is for --task_name=xnli.")
        if self.problem_type not in (None, "multi_label"):
            self.refuse("label_separator", "is for --problem_type=multi_label.")
        if self.distils:
            self.refuse("folds class_weights", "is for labels, not for a --teacher's outputs.")
        self.require("data_dir", "task_name")
        self.require("task_name", "data_dir")
        if self.task_name:
            self.refuse(_TABLE_FLAGS, "is for tables of your own, not for --task_name.")
            if self.pooling not in (None, "auto", "pooler"):
                self.refuse("pooling", "is for tables of your own. --task_name reads the pooler.")
        else:
            if self.folds and self.do_eval is False:
                raise UserError("--folds evaluates, so leave out --do_eval=false.")
            if self.folds:
                self.refuse("eval_share", "holds rows out in place of --folds. Give one of them.")
                self.refuse(
                    "eval_steps early_stopping_patience", "picks a step, but --folds can't."
                )
            super().check_files()
