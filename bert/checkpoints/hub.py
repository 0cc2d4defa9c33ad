"""Downloads a model from the Hugging Face hub into its standard cache: only the files we read."""

import contextlib
import os
import re
from functools import partial
from typing import cast

from bert.checkpoints import hugging_face
from bert.checkpoints.hugging_face_config import read_config
from bert.errors import UserError
from bert.text.loading import TOKENIZER_FILES

_SMALL_FILES = (
    *(hugging_face.CONFIG, hugging_face.SHARD_INDEX, *TOKENIZER_FILES),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
)


def is_hub_id(source: str) -> bool:
    """Whether a name that is not on disk reads as `[owner/]model[@revision]`, not as a path."""
    match = re.fullmatch(r"(?:(\w[\w.-]*)/)?(\w[\w.-]*)(@.+)?", source, re.ASCII)
    if not match or re.search(r"\.(ckpt|safetensors|bin|json)\b", match[2]):
        return False
    return bool(match[3]) or not os.path.isdir(match[1] or "")


def download(source: str) -> str:
    """The local folder. An unsupported model is refused before its weights are fetched."""
    import huggingface_hub as hub
    from huggingface_hub import errors, utils

    model, _, revision = source.partition("@")
    absent = f"{source} is not a local file or folder, and"
    try:
        with utils.disable_progress_bars():
            folder = _small_files(model, revision or None)
        if not os.path.exists(config := os.path.join(folder, hugging_face.CONFIG)):
            raise UserError(f"{source} has no config.json. Choose a model made for transformers.")
        read_config(config)
        for name in hugging_face.weight_files(folder):
            hub.hf_hub_download(model, name, revision=os.path.basename(folder))
    except UserError:
        raise
    except errors.GatedRepoError:
        raise UserError(
            f"{source} is gated. Accept its terms on its hub page, then run `hf auth login`."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"{absent} the hub has no such model. Check the spelling; for a private model, run "
            "`hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise UserError(f'{model} has no branch, tag or commit "{revision}".') from None
    except errors.RemoteEntryNotFoundError:
        raise UserError(
            f"{source} has no safetensors weights. {hugging_face.PICKLE_REMEDY}"
        ) from None
    except Exception as error:  # the hub's HTTP library, and so its errors, vary by release
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{absent} it is not cached and could not be downloaded ({cause}). Check the spelling "
            "and the network, or download the model elsewhere and give its folder."
        ) from error
    return folder


def _small_files(model: str, revision: str | None) -> str:
    """Asks first: `snapshot_download` has no timeout, and ignores its cache if a proxy refuses."""
    import huggingface_hub as hub

    patterns = [*_SMALL_FILES, "[0-9]_*/config.json"]
    fetch = partial(hub.snapshot_download, model, revision=revision, allow_patterns=patterns)
    try:
        hub.HfApi().model_info(model, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    except Exception:
        with contextlib.suppress(hub.errors.LocalEntryNotFoundError):
            return cast(str, fetch(local_files_only=True))
        raise
    return cast(str, fetch())
