"""The flags of `run_pretraining`."""

from bert.corpus.documents import CorpusOptions
from bert.errors import UserError
from bert.files.frames import Source
from bert.options import option
from bert.tasks.options import FromScratchOptions

_CORPUS_FLAGS = (
    "train_batch_tokens masked_lm_prob do_whole_word_mask vocab_size vocab_type cache_dir "
    "corpus_format text_column encoding"
)


class PretrainingOptions(FromScratchOptions):
    corpus_format: str = CorpusOptions.flag("corpus_format")
    text_column: str = CorpusOptions.flag("text_column")
    corpus: Source | None = option(
        default=None,
        used_by="do_train",
        help="The text to learn from: files, globs or folders, separated by commas.",
    )
    input_file: str | None = option(
        default=None,
        used_by="do_train",
        help="Records from create_pretraining_data: files or globs, with commas.",
    )
    eval_file: Source | None = option(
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
