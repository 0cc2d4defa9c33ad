"""The flags of pretraining and of translation, the two commands that usually start from nothing."""

from bert.corpus.documents import CorpusOptions
from bert.errors import UserError
from bert.inference.options import SearchOptions
from bert.options import option
from bert.tasks.options import EVALUATING, PredictingOptions, TrainingOptions

_CORPUS_FLAGS = (
    "train_batch_tokens masked_lm_prob do_whole_word_mask vocab_size vocab_type cache_dir "
    "corpus_format text_column encoding"
)


class FromScratchOptions(TrainingOptions):
    vocab_size: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="The size of a new vocabulary. By default, the config's.",
    )
    train_batch_tokens: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Tokens in a step: the most of --corpus, or the mean of a translation's targets. By "
        "default, to suit the run.",
    )
    num_train_steps: int | None = option(
        default=None,
        minimum=1,
        used_by="do_train",
        help="Steps, in place of --num_train_epochs. For pretraining records, 100000 by default.",
    )
    num_warmup_steps: int | None = option(
        default=None,
        minimum=0,
        used_by="do_train",
        help="By default a tenth of the run, and at most 10000, or 4000 for translation.",
    )

    def check(self) -> None:
        super().check()
        if self.train_batch_size and self.train_batch_tokens:
            raise UserError("Give --train_batch_tokens or --train_batch_size, not both.")
        if self.num_train_steps and self.num_train_epochs is not None:
            raise UserError("Give --num_train_steps or --num_train_epochs, not both.")


class PretrainingOptions(FromScratchOptions, CorpusOptions):
    corpus: str | None = option(
        default=None,
        used_by="do_train",
        help="The text to learn from: files, globs or folders, separated by commas.",
    )
    input_file: str | None = option(
        default=None,
        used_by="do_train",
        help="Records from create_pretraining_data: files or globs, with commas.",
    )
    eval_file: str | None = option(
        default=None,
        used_by="do_train do_eval",
        help="Held-out text or records, which turn --do_eval on. By default, --corpus holds out "
        "some of its documents.",
    )
    cache_dir: str | None = option(
        default=None, help="Keeps the tokenized corpus for reuse. By default, in --output_dir."
    )
    vocab_type: str | None = option(
        default=None,
        choices=("wordpiece", "sentencepiece"),
        used_by="do_train",
        help="A new vocabulary's kind. By default, wordpiece.",
    )
    masked_lm_prob: float | None = option(
        default=None,
        minimum=0.01,
        maximum=1,
        used_by="do_train",
        help="The share of tokens to mask in training. Evaluation always masks 15%.",
    )
    do_whole_word_mask: bool = option(
        default=False, used_by="do_train", help="Mask all the pieces of a word together."
    )
    max_predictions_per_seq: int | None = option(
        default=None, minimum=1, help="The most masked tokens in a row. By default, from the data."
    )
    max_eval_steps: int | None = option(
        default=None,
        minimum=1,
        used_by="do_eval eval_steps early_stopping_patience init_checkpoint",
        help="Evaluate on this many batches of --eval_batch_size (or 8). By default, on all that "
        "is held out, or else on 100 batches of the training records.",
    )

    def check(self) -> None:
        super().check()
        only_evaluates = self.eval_file and not self.do_train
        if (self.corpus and self.input_file) or not (
            self.corpus or self.input_file or only_evaluates
        ):
            raise UserError(
                "Give either --corpus, which is text, or --input_file, which is records from "
                "`bert create_pretraining_data`."
            )
        if self.input_file:
            self.refuse(_CORPUS_FLAGS, "works with --corpus. Records are already masked, in rows.")
            if self.evaluates_in_training and not self.eval_file:
                raise UserError(
                    "--eval_steps and --early_stopping_patience need held-out records, as "
                    "--eval_file."
                )


class TranslationOptions(FromScratchOptions, PredictingOptions, SearchOptions):
    train_source: str | None = option(
        default=None, used_by="do_train", help="Sentences to learn from, one on a line."
    )
    train_target: str | None = option(
        default=None, used_by="do_train", help="Their translations, line for line."
    )
    eval_source: str | None = option(
        default=None, used_by=EVALUATING, help="Sentences to evaluate on, which turn --do_eval on."
    )
    eval_target: str | None = option(
        default=None, used_by=EVALUATING, help="Their reference translations."
    )
    predict_file: str | None = option(
        default=None,
        used_by="do_predict",
        help="Lines to translate. translations.txt gets a line for each.",
    )
    label_smoothing: float = option(
        default=0.1,
        minimum=0,
        maximum=0.9,
        used_by="do_train",
        help="The share of a label spread over all words.",
    )
    average_checkpoints: int = option(
        default=8,
        minimum=1,
        maximum=40,
        used_by="do_train",
        help="The model is the mean of this many checkpoints, a fortieth of the run apart.",
    )

    def outputs(self) -> list[str]:
        names = ["signatures.json"] * self.evaluates + ["translations.txt"] * bool(self.do_predict)
        return super().outputs() + names

    @property
    def evaluates(self) -> bool:
        has_data = self.do_train and (self.eval_source or self.eval_target)
        return bool(self.do_eval or (has_data and self.may_evaluate))

    def check(self) -> None:
        super().check()
        for name, is_read in ("train", self.do_train), ("eval", self.evaluates):
            if is_read and not (
                getattr(self, f"{name}_source") and getattr(self, f"{name}_target")
            ):
                raise UserError(f"Give both --{name}_source and --{name}_target.")
        self.require("do_predict", "predict_file")
