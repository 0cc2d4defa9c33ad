"""The flags that choose a model. `None` leaves a value to the model itself."""

from bert.options import Options, option

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")


class ModelOptions(Options):
    init_checkpoint: str | None = option(
        default=None,
        help="A Google checkpoint, a Hugging Face folder, a hub id or an earlier output_dir.",
    )
    bert_config_file: str | None = option(
        default=None,
        help="A config file, or a size such as base or modern-mini. By default, the checkpoint's.",
    )
    vocab_file: str | None = option(
        default=None,
        help="A vocab.txt, a SentencePiece model or their folder. By default, the checkpoint's.",
    )
    do_lower_case: bool | None = option(
        default=None, help="Whether to lower-case the text. By default, as the model was trained."
    )
    max_seq_length: int | None = option(
        default=None, minimum=3, help="The most tokens that the model reads at once."
    )
    precision: str = option(
        default="auto",
        choices=PRECISIONS,
        help="The type of matrix products. auto trains in mixed precision where the hardware has "
        "it, or a wide model in int8 on your own data, and predicts in float32. int8 is for CPUs "
        "with VNNI or AMX.",
    )


class TrainedModelOptions(ModelOptions):
    init_checkpoint: str = option(
        help="An output_dir, a Hugging Face folder, a Google checkpoint or a hub id."
    )
