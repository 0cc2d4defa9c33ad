"""The flags of `run_translation`."""

from bert.inference.options import SearchOptions
from bert.options import option
from bert.training.options import TrainingOptions


class TranslationOptions(TrainingOptions, SearchOptions):
    train_source: str | None = option(default=None, help="Sentences to learn from, one on a line.")
    train_target: str | None = option(default=None, help="Their translations, line for line.")
    eval_source: str | None = option(default=None, help="Sentences to evaluate on.")
    eval_target: str | None = option(default=None, help="Their reference translations.")
    do_predict: bool = option(default=False, help="Translate --predict_file.")
    predict_file: str | None = option(
        default=None, help="Lines to translate. translations.txt gets a line for each."
    )
    predict_batch_size: int | None = option(
        default=None, minimum=1, help="The most lines translated at once. By default, by tokens."
    )
    encoding: str = option(default="utf-8", help="The encoding of input files, such as cp1252.")
    vocab_size: int | None = option(
        default=None, minimum=1, help="The size of a new vocabulary. By default, the config's."
    )
    train_batch_tokens: int | None = option(
        default=None,
        minimum=1,
        help="The mean number of target tokens in a step. By default, to suit the run.",
    )
    num_train_epochs: float | None = option(
        default=None, minimum=0, help="Passes over the data. By default, 30."
    )
    num_train_steps: int | None = option(
        default=None, minimum=1, help="Steps, in place of --num_train_epochs."
    )
    num_warmup_steps: int | None = option(
        default=None, minimum=0, help="By default a tenth of the run, and 4000 at most."
    )
    label_smoothing: float = option(
        default=0.1, minimum=0, maximum=0.9, help="The share of a label spread over all words."
    )
    average_checkpoints: int = option(
        default=8,
        minimum=1,
        maximum=40,
        help="The model is the mean of this many checkpoints, a fortieth of the run apart.",
    )
