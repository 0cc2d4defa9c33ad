"""Downloads GLUE and SQuAD. Each is whole or absent, so a rerun gets only what is missing.

python scripts/download_data.py --data_dir=downloads mrpc cola squad
bert run_classifier --task_name=mrpc --data_dir=downloads/MRPC ...
"""

import argparse
import http.client
import io
import logging
import os
import sys
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import orjson

from bert.errors import UserError
from bert.files import storage, writing

logger = logging.getLogger(__name__)

GLUE_URL = "https://dl.fbaipublicfiles.com"
SQUAD_URL = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
ARCHIVES = {
    **{name: name for name in ("CoLA", "SST-2", "STS-B", "MNLI", "RTE", "WNLI")},
    "QQP": "QQP-clean",
    "QNLI": "QNLIv2",
}
NAMES = {name.lower().replace("-", ""): name for name in (*ARCHIVES, "MRPC", "SQuAD")}
ATTEMPTS = 5
MAX_UNPACKED_BYTES = 4 << 30


def fetch(url: str, parse: Callable[[bytes], Any], wait: float) -> Any:
    """Tries again, after twice the wait each time, until `parse` accepts what came."""
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(wait * 2 ** (attempt - 1))
        logger.info("Downloading %s", url)
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                return parse(response.read())  # raises if it is shorter than announced
        except UserError:
            raise
        except (
            OSError,
            ValueError,
            http.client.HTTPException,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            cause = str(error)
            logger.warning("Failed: %s", cause)
            if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404, 410):
                break
    raise UserError(f"Cannot download {url}: {cause}. Run the command again to go on from here.")


def unzip(data: bytes, folder: str) -> dict[str, bytes]:
    """The archive's files under `folder`. Links come out as plain files."""
    files = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise UserError(f"The {folder} archive unpacks to over {MAX_UNPACKED_BYTES:,} bytes.")
        for member in archive.infolist():
            top, *parts = member.filename.replace("\\", "/").split("/")
            if not top or ".." in (top, *parts):
                raise UserError(f"The {folder} archive has the unsafe path {member.filename!r}.")
            if top == folder and parts and not member.is_dir():
                files["/".join(parts)] = archive.read(member)
    if "train.tsv" not in files:
        raise UserError(f"The {folder} archive has no {folder}/train.tsv.")
    return files


def mrpc(url: str, wait: float) -> dict[str, bytes]:
    """MRPC isn't in GLUE's archives: its dev set is a listed part of Microsoft's training set."""

    def table(path: str, width: int) -> list[list[bytes]]:
        def parse(data: bytes) -> list[list[bytes]]:
            lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
            rows = [line.split(b"\t") for line in lines if line.strip()]
            if {len(row) for row in rows} != {width}:
                raise ValueError(f"it is not a table of {width} columns")
            return rows

        return fetch(f"{url}/{path}", parse, wait)

    header, *rows = table("senteval/senteval_data/msr_paraphrase_train.txt", 5)
    _, *test = table("senteval/senteval_data/msr_paraphrase_test.txt", 5)
    dev_ids = {tuple(row) for row in table("glue/data/mrpc_dev_ids.tsv", 2)}
    splits = {
        "train.tsv": [header, *(row for row in rows if tuple(row[1:3]) not in dev_ids)],
        "dev.tsv": [header, *(row for row in rows if tuple(row[1:3]) in dev_ids)],
        "test.tsv": [
            [b"index", *header[1:]],
            *([b"%d" % index, *row[1:]] for index, row in enumerate(test)),
        ],
    }
    if len(splits["dev.tsv"]) - 1 != len(dev_ids):
        raise UserError("MRPC's training file lacks some of the pairs listed for the dev set.")
    return {name: b"".join(b"\t".join(row) + b"\n" for row in splits[name]) for name in splits}


def checked_json(data: bytes) -> bytes:
    orjson.loads(data)
    return data


def download(name: str, arguments: argparse.Namespace) -> None:
    folder, wait = os.path.join(arguments.data_dir, name), arguments.retry_seconds
    writing.check_output(f"{folder}.zip")
    if name == "SQuAD":
        for file in ("train-v1.1.json", "dev-v1.1.json", "train-v2.0.json", "dev-v2.0.json"):
            if not storage.exists(path := os.path.join(folder, file)):
                writing.write_bytes(
                    path, fetch(f"{arguments.squad_url}/{file}", checked_json, wait)
                )
    elif storage.is_dir(folder) and storage.list_dir(folder):
        logger.info("%s exists, and stays as it is. Remove it to download it again.", folder)
        return
    elif name == "MRPC":
        writing.write_folder(folder, mrpc(arguments.glue_url, wait))
    else:
        url = f"{arguments.glue_url}/glue/data/{ARCHIVES[name]}.zip"
        writing.write_folder(folder, fetch(url, lambda data: unzip(data, name), wait))
    logger.info("%s is ready.", folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names",
        nargs="+",
        type=lambda name: name.lower().replace("-", ""),
        choices=["glue", *NAMES],
        help="what to download; glue stands for its nine tasks",
    )
    parser.add_argument("--data_dir", required=True, help="gets one folder for each data set")
    parser.add_argument("--glue_url", default=GLUE_URL, help="a mirror of GLUE's host")
    parser.add_argument("--squad_url", default=SQUAD_URL, help="a mirror of SQuAD's folder")
    parser.add_argument("--retry_seconds", type=float, default=2, help="the first wait to retry")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        for key, name in NAMES.items():
            if key in arguments.names or ("glue" in arguments.names and name != "SQuAD"):
                download(name, arguments)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
