"""Which of a checkpoint's weights a model takes, and the log line that says so."""

import logging
from collections.abc import Collection, Iterable, Mapping

from bert.checkpoints import names
from bert.checkpoints.loading import Checkpoint
from bert.errors import UserError, listed

logger = logging.getLogger(__name__)


def match_weights(
    checkpoint: Checkpoint, wanted: Mapping[str, Iterable[int]], fresh: Collection[str] = ()
) -> list[str]:
    """The names to load. The encoder must be whole; a pooler or head that doesn't fit is new."""
    skipped = list(fresh)
    for name, axes in wanted.items():
        shape, found = tuple(axes), checkpoint.shapes.get(name)
        if found == shape or name.startswith(tuple(fresh)):
            continue
        if name.startswith(names.BODY):
            problem = f"has shape {list(found)}, not {list(shape)}" if found else "is missing"
            raise UserError(f"{checkpoint.source} does not fit the model: {name} {problem}.")
        if found is not None:
            skipped.append(name.partition("/")[0] + "/")  # half of an old head is of no use
    loaded = [n for n in wanted if n in checkpoint.shapes and not n.startswith(tuple(skipped))]
    read = {checkpoint.table[name] for name in loaded}
    left = [n for n, theirs in checkpoint.table.items() if theirs not in read]
    unused = [n for n in (*left, *checkpoint.unused) if not n.endswith(names.SLOTS)]
    logger.info(
        "Loaded %d tensors from %s. New: %s. Unused: %s.",
        len(loaded),
        checkpoint.source,
        _parts(sorted(wanted.keys() - set(loaded))),
        _parts(unused),
    )
    return loaded


def _parts(weights: Iterable[str]) -> str:
    """Lists the weights, with all those of a head as one: "classifier"."""
    parts = (name.partition("/")[0] if name.startswith(names.HEADS) else name for name in weights)
    return listed(list(dict.fromkeys(parts)), 6) or "none"
