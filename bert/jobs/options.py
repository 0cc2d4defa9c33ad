"""Each command's own flags. TensorFlow is not imported, so --help and typing errors are quick."""

from bert.corpus.documents import CorpusOptions
from bert.inference.options import (
    POOLINGS,
    AnswerOptions,
    EmbedderOptions,
    LongTextOptions,
    SearchOptions,
    WindowOptions,
)
from bert.options import Options, option
from bert.tasks.columns import ColumnOptions
from bert.training.options import FineTuningOptions, ModelOptions, TrainingOptions


class OwnDataOptions(Options):
    train_file: str | None = option(default=None, help="Your training data.")
    eval_file: str | None = option(
        default=None, help="Data to evaluate on. By default, a share held out of --train_file."
    )
    predict_file: str | None = option(default=None, help="Data to predict on; needs no labels.")
    eval_share: float = option(
        default=0.1,
        minimum=0,
        maximum=0.9,
        help="The share of --train_file to hold out when there is no --eval_file.",
    )


class ClassifierOptions(FineTuningOptions, OwnDataOptions, ColumnOptions, WindowOptions):
    task_name: str | None = option(
        default=None,
        help="cola, sst-2, mrpc, sts-b, qqp, mnli, qnli, rte, wnli, xnli, or file.py:MyProcessor.",
    )
    data_dir: str | None = option(default=None, help="The folder with the files of --task_name.")
    language: str = option(default="zh", help="XNLI's language.")
    class_weights: str | None = option(
        default=None, help="balanced, or weights by label, as in spam=5,ham=1."
    )


class SquadOptions(FineTuningOptions):
    train_file: str | None = option(default=None, help="SQuAD JSON to train on.")
    predict_file: str | None = option(
        default=None, help="SQuAD JSON to answer. If it has answers, the run is scored on them."
    )
    doc_stride: int | None = option(
        default=None, minimum=1, help="Tokens between a context's windows: as trained, or 128."
    )
    max_query_length: int | None = option(
        default=None, minimum=1, help="The most tokens of a question: as trained, or 64."
    )
    n_best_size: int = option(default=20, minimum=1, help="Answers kept in nbest_predictions.json.")
    max_answer_length: int = option(default=30, minimum=1, help="The most tokens of an answer.")
    version_2_with_negative: bool | None = option(
        default=None, help="Whether a question may have no answer. By default, from the data."
    )
    null_score_diff_threshold: float = option(
        default=0.0, help="Give no answer when its score beats the best span's by more than this."
    )
    verbose_logging: bool = option(default=False, help="List every example that can't be used.")
    encoding: str = option(default="utf-8", help="The encoding of input files, such as cp1252.")


class TaggerOptions(FineTuningOptions, OwnDataOptions):
    encoding: str = option(default="utf-8", help="The encoding of input files, such as cp1252.")


class PretrainingOptions(TrainingOptions, CorpusOptions):
    corpus: str | None = option(
        default=None, help="The text to learn from: files, globs or folders, separated by commas."
    )
    input_file: str | None = option(
        default=None, help="Records from create_pretraining_data: files or globs, with commas."
    )
    eval_file: str | None = option(
        default=None,
        help="Held-out text or records. By default, --corpus holds out some of its documents.",
    )
    cache_dir: str | None = option(
        default=None, help="Keeps the tokenized corpus for reuse. By default, in --output_dir."
    )
    vocab_size: int | None = option(
        default=None, minimum=1, help="The size of a new vocabulary. By default, the config's."
    )
    vocab_type: str = option(
        default="wordpiece", choices=("wordpiece", "sentencepiece"), help="A new vocabulary's kind."
    )
    train_batch_tokens: int | None = option(
        default=None,
        minimum=1,
        help="The most tokens of --corpus in a step. By default, to suit the run.",
    )
    masked_lm_prob: float | None = option(
        default=None,
        minimum=0.01,
        maximum=1,
        help="The share of tokens to mask in training. Evaluation always masks 15%.",
    )
    do_whole_word_mask: bool = option(default=False, help="Mask all the pieces of a word together.")
    num_train_epochs: float | None = option(
        default=None, minimum=0, help="Passes over the data, in place of --num_train_steps."
    )
    max_predictions_per_seq: int | None = option(
        default=None, minimum=1, help="The most masked tokens in a row. By default, from the data."
    )
    num_train_steps: int | None = option(
        default=None, minimum=1, help="By default, one pass over --corpus, or 100000 for records."
    )
    num_warmup_steps: int | None = option(
        default=None, minimum=0, help="By default a tenth of the run, and 10000 at most."
    )
    max_eval_steps: int | None = option(
        default=None,
        minimum=1,
        help="Evaluate on this many batches of --eval_batch_size (or 8). By default, on all that "
        "is held out, or else on 100 batches of the training records.",
    )


class FeatureOptions(EmbedderOptions):
    input_file: str = option(help="A text on each line, or a pair joined by ' ||| '. - is a pipe.")
    output_file: str = option(
        help="JSON Lines, or a .npy array of pooled vectors, with a row for each input line."
    )
    word_pooling: str | None = option(
        default=None,
        choices=("mean", "first"),
        help="Gives a vector for each word, from its tokens, in place of one for each token.",
    )
    encoding: str = option(default="utf-8", help="The encoding of the input, such as cp1252.")
    use_one_hot_embeddings: bool = option(default=False, help="Has no effect.")


class PredictOptions(LongTextOptions, AnswerOptions, EmbedderOptions, SearchOptions):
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
    encoding: str = option(default="utf-8", help="The encoding of the input, such as cp1252.")


class ExportOptions(ModelOptions):
    init_checkpoint: str = option(
        help="An output_dir, a Hugging Face folder, a Google checkpoint or a hub id."
    )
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
