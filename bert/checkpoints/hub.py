"""Downloads a model from the Hugging Face hub into its standard cache: only the files we read."""

import contextlib
import os
import posixpath
import re
from collections.abc import Sequence
from typing import cast

from bert.checkpoints import hugging_face, weights
from bert.checkpoints.declarations import DECLARING_FILES, MODULES, declares, read_declared
from bert.checkpoints.hugging_face_config import read_config
from bert.errors import UserError
from bert.text.loading import TOKENIZER_FILES
from bert.text.settings import SETTINGS_FILES
from bert.text.tokenizer import CONFIG_FILE, JSON_FILE

_SMALL_FILES = (hugging_face.CONFIG, *weights.INDEXES, *TOKENIZER_FILES, *DECLARING_FILES)


def is_hub_id(source: str) -> bool:
    """Whether a name that is not on disk reads as `[owner/]model[@revision]`, not as a path."""
    match = re.fullmatch(r"(?:(\w[\w.-]*)/)?(\w[\w.-]*)(@.+)?", source, re.ASCII)
    if not match or re.search(r"\.(ckpt|safetensors|bin|json)\b", match[2]):
        return False
    return bool(match[3]) or not os.path.isdir(match[1] or "")


def download(source: str) -> tuple[str, tuple[str, ...]]:
    """The local folder, and the files of sentence-transformers that it may lack when offline.

    An unsupported model is refused before its weights are fetched.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors, utils

    model, _, revision = source.partition("@")
    absent = f"{source} is not a local file or folder, and"
    try:
        with utils.disable_progress_bars():
            folder, unfetched, offered = _small_files(model, revision or None)
        if not os.path.exists(config := os.path.join(folder, hugging_face.CONFIG)):
            raise UserError(f"{source} has no config.json. Choose a model made for transformers.")
        read_config(config)
        has_json = os.path.exists(os.path.join(folder, JSON_FILE))  # which holds the added tokens
        wanted = [CONFIG_FILE] if has_json else [JSON_FILE, *SETTINGS_FILES]
        if needed := [name for name in wanted if name in unfetched]:
            raise incomplete(source, folder, needed)
        names = _weight_files(folder, "", offered)
        lacking: list[str] = []
        for subfolder in _dense_folders(folder):
            is_at_hand = offered or weights.entries_in(os.path.join(folder, subfolder))
            (names if is_at_hand else lacking).extend(_weight_files(folder, subfolder, offered))
        for name in names:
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
            f"{source} lacks a model.safetensors or a pytorch_model.bin. Choose another model, or "
            "a revision that has its weights, as in ID@refs/pr/NUMBER."
        ) from None
    except Exception as error:  # the hub's HTTP library, and so its errors, vary by release
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{absent} it is not cached and could not be downloaded ({cause}). Check the spelling "
            "and the network, or download the model elsewhere and give its folder."
        ) from error
    may_declare = declares(folder) or MODULES in unfetched
    return folder, (*(n for n in DECLARING_FILES if may_declare and n in unfetched), *lacking)


def incomplete(source: str, folder: str, names: Sequence[str]) -> UserError:
    return UserError(
        f"The hub is out of reach, and the cached copy of {source} may lack {', '.join(names)}, "
        f"which can change the results. Run this once with the network on. If the model has no "
        f"such files, give its folder instead: {folder}"
    )


def _weight_files(folder: str, subfolder: str, offered: Sequence[str]) -> list[str]:
    entries = [name for name in weights.ENTRIES if posixpath.join(subfolder, name) in offered]
    names = weights.weight_files(os.path.join(folder, subfolder), entries)
    return [posixpath.join(subfolder, name) for name in names]


def _dense_folders(folder: str) -> list[str]:
    try:
        declared = read_declared(folder)
    except UserError:  # its encoder can still be trained
        return []
    return [module.folder for module in (*declared.dense, declared.classifier) if module]


def _small_files(model: str, revision: str | None) -> tuple[str, list[str], list[str]]:
    """The folder, the files that it lacks and the hub may have, and all the hub's, if it answers.

    Probes first: `snapshot_download` has no timeout, and skips its cache if a proxy refuses.
    """
    import huggingface_hub as hub

    patterns = [*_SMALL_FILES, "[0-9]_*/config.json"]
    try:
        timeout = hub.constants.HF_HUB_ETAG_TIMEOUT
        about = hub.HfApi().model_info(model, revision=revision, timeout=timeout)
    except Exception:
        config = hub.try_to_load_from_cache(model, hugging_face.CONFIG, revision=revision)
        if not isinstance(config, str):
            raise
        return os.path.dirname(config), _unfetched(model, os.path.dirname(config)), []
    folder = cast(str, hub.snapshot_download(model, revision=revision, allow_patterns=patterns))
    return folder, [], [file.rfilename for file in about.siblings or ()]


def _unfetched(model: str, folder: str) -> list[str]:
    """The small files that aren't cached, less any that the hub is known not to have."""
    import huggingface_hub as hub

    commit = os.path.basename(folder)
    names = [n for n in _SMALL_FILES if not hub.try_to_load_from_cache(model, n, revision=commit)]
    with contextlib.suppress(hub.errors.CachedRepoTreeNotFoundError):
        listed = {file.path for file in hub.get_cached_repo_tree(model, revision=commit)}
        return [name for name in names if name in listed]
    return names
