"""The flags that `run_embedder` and `run_reranker` share."""

from bert.errors import UserError
from bert.files.frames import Source
from bert.options import option
from bert.tables.matches import MatchOptions
from bert.tasks.options import SEEN_FILE, TuningOptions

START_FILE, RANKINGS_FILE = "start.json", "rankings.jsonl"


class SearchOptions(TuningOptions):
    data_dir: str | None = option(
        default=None, help="A BEIR folder: corpus.jsonl, queries.jsonl and qrels/."
    )
    train_split: str = option(
        default="train",
        used_by="do_train",
        help="The qrels of --data_dir to train on. If it is empty, the folder only scores.",
    )
    eval_split: str | None = option(
        default=None,
        used_by="do_eval",
        help="The qrels of --data_dir to report scores on, which turns --do_eval on. By default "
        "dev if there is one, and else test.",
    )
    eval_file: Source | None = option(
        default=None,
        used_by="do_eval",
        help="A table to report scores on, which turns --do_eval on. Its texts are the corpus.",
    )
    eval_share: float | None = option(
        default=None,
        minimum=0,
        maximum=0.9,
        used_by="do_train",
        help="The share of training queries that is held out to decide which model is kept. By "
        "default a tenth, up to 1,000, or a fifth of a few.",
    )
    hard_negatives: int | None = option(
        default=None,
        minimum=0,
        maximum=100,
        used_by="do_train",
        help="Negatives for each match in a step. Those that the data lacks are mined. By default "
        "as many as the data has, up to 7, and at least 1 for an embedder and 3 for a reranker.",
    )
    text_column: str | None = MatchOptions.flag("text_column")
    text_pair_column: str | None = MatchOptions.flag("text_pair_column")
    negative_column: str | None = MatchOptions.flag("negative_column")
    label_column: str | None = option(
        default=None,
        help="The column of a pair's score, or of a lone text's class. If it is given as empty, "
        "every row is a match.",
    )
    header: bool | None = MatchOptions.flag("header")

    def stage_files(self) -> dict[str, str | None]:
        trains_on_folder = self.do_train and self.train_split and not self.train_file
        only_scores = None if trains_on_folder else self.data_dir
        return {"do_eval": self.eval_split or only_scores or super().stage_files()["do_eval"]}

    def outputs(self) -> list[str]:
        return [*super().outputs(), RANKINGS_FILE, *[SEEN_FILE, START_FILE] * self.do_train]

    def has_training_data(self) -> bool:
        return self.has_matches

    @property
    def has_matches(self) -> bool:
        return bool(self.train_file or (self.data_dir and self.train_split))

    def check_files(self) -> None:
        if not self.data_dir:
            self.refuse("train_split eval_split", "names qrels, so it needs --data_dir.")
        elif self.train_file:
            self.refuse("train_split", "names qrels to train on, but --train_file is given too.")
        if self.do_train and not self.has_training_data():
            raise UserError("--do_train needs --train_file, or a BEIR folder as --data_dir.")
        if not (self.do_train or self.eval_file or self.data_dir):
            raise UserError("--do_eval needs --eval_file, or a BEIR folder as --data_dir.")
        if self.eval_file:
            self.refuse("eval_split", "and --eval_file both name data to evaluate on. Give one.")
        if not (self.train_file or self.eval_file) and self.data_dir:
            columns = "text_column text_pair_column negative_column label_column header"
            self.refuse(columns, "is for tables, not for a BEIR folder.")
        elif self.eval_file and (self.train_file or not self.do_train):
            self.refuse("data_dir", "has no use beside these tables. Leave it out.")
        if self.do_train and not self.has_matches:
            self.refuse("eval_steps early_stopping_patience", "needs training queries to hold out.")
        if self.eval_share == 0:
            self.refuse("eval_steps early_stopping_patience", "needs an --eval_share above 0.")
            if self.do_train and self.do_eval and not (self.eval_file or self.data_dir):
                raise UserError("--do_eval needs --eval_file, or an --eval_share above 0.")
