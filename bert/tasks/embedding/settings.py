"""How a text's vector is made: as the model declares, unless a flag says otherwise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from bert.checkpoints.declarations import DOCUMENT_PROMPTS, Declared, read_declared
from bert.checkpoints.head import Settings
from bert.checkpoints.loading import with_dense
from bert.checkpoints.origin import declared_by_run
from bert.checkpoints.start import Start
from bert.errors import UserError, listed, quoted
from bert.options import Options
from bert.tasks.embedding.network import VectorSettings, parse_layers
from bert.tasks.embedding.options import EmbedderOptions, PromptOptions


def own_declaration(start: Start) -> Declared:
    if not start.checkpoint:
        return Declared()
    require_encoder(start)
    start.require_declarations()
    return declared_by_run(start.checkpoint) or read_declared(start.checkpoint.folder)


def vector_settings(start: Start, own: Declared, flags: Options) -> tuple[Start, VectorSettings]:
    """The start gains the weights of its Dense modules."""
    options = EmbedderOptions.taken_from(flags, init_checkpoint="")
    layers = parse_layers(options.layers or "-1", start.config.num_hidden_layers)
    pooling = own.pooling if options.pooling in (None, "auto") else (str(options.pooling),)
    if pooling == ("pooler",):
        _check_pooler(start, layers)
    # Dense modules were trained on the declared pooling, and mean nothing after another.
    dense = own.dense if pooling == own.pooling and is_last(layers, start) else ()
    head = start.checkpoint and start.checkpoint.head
    trained = head.typed(Settings).settings.max_seq_length if head else None
    usual = own.max_length or trained or start.declared_length or start.config.max_length
    length = start.max_length(options.max_seq_length, usual)
    given = {
        n.removesuffix("_prompt"): p for n, p in PromptOptions.taken_from(flags).given().items()
    }
    if "document" in given:
        given |= dict.fromkeys(own.prompts.keys() & DOCUMENT_PROMPTS, given["document"])
    declared = dataclasses.replace(
        own,
        pooling=pooling,
        dense=dense,
        classifier=None,
        normalize=own.normalize if options.normalize is None else options.normalize,
        max_length=length,
        prompts=own.prompts | given,
        default_prompt=chosen_prompt(own, options.prompt, options.prompt_name),
    )
    settings = VectorSettings(max_seq_length=length, layers=tuple(layers), declared=declared)
    if options.dimensions:
        most = vector_width(start, with_declared(settings, dimensions=None))
        if options.dimensions > most:
            raise UserError(f"--dimensions={options.dimensions}: the vectors have only {most}.")
        settings = with_declared(settings, dimensions=options.dimensions)
    if start.checkpoint:
        start = dataclasses.replace(start, checkpoint=with_dense(start.checkpoint, declared))
    return start, settings


def with_declared(settings: VectorSettings, **changes: Any) -> VectorSettings:
    return replace(settings, declared=dataclasses.replace(settings.declared, **changes))


def vector_width(start: Start, settings: VectorSettings) -> int:
    declared = settings.declared
    width = len(declared.pooling) * len(settings.layers) * start.config.hidden_size
    width = declared.dense[-1].outputs if declared.dense else width
    return min(width, declared.dimensions or width)


def compares_by_cosine(declared: Declared) -> bool:
    """Otherwise by the dot product. Vectors of length 1 are in the same order by either."""
    if declared.normalize or declared.similarity in ("cosine", "dot"):
        return declared.normalize or declared.similarity == "cosine"
    raise UserError(
        f"The model declares {quoted(declared.similarity)} as its similarity, but search knows "
        "only cosine and dot. Choose another model, or --normalize."
    )


def chosen_prompt(declared: Declared, text: str | None, name: str | None) -> str:
    if name is None:
        return declared.default_prompt if text is None else text
    if text is not None:
        raise UserError("Give a prompt or a prompt_name, not both.")
    if name not in declared.prompts:
        raise UserError(
            f"The model declares no prompt named {quoted(name)} (it has "
            f"{listed(list(declared.prompts)) or 'none'}). Give the prompt's text as --prompt."
        )
    return declared.prompts[name]


def require_encoder(start: Start) -> None:
    if start.head("translation"):
        raise UserError("This is a translation model. Vectors need a BERT-style encoder.")


def is_last(layers: Sequence[int], start: Start) -> bool:
    return list(layers) in ([-1], [start.config.num_hidden_layers - 1])


def _check_pooler(start: Start, layers: list[int]) -> None:
    if not start.has_pooler:
        raise UserError("--pooling=pooler: this model has no pooler. Choose mean or cls.")
    if not is_last(layers, start):
        raise UserError("--pooling=pooler reads the last layer only. Leave out --layers.")
