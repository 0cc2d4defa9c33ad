"""The real hub client, against a local server that answers as the hub does."""

import contextlib
import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, errors, hf_hub_download
from numpy.testing import assert_allclose
from pytorch_files import as_pytorch
from sentence_models import add_modules

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.errors import UserError
from bert.text.loading import load_tokenizer

FOLDER = Path(__file__).parents[1] / "stored_run/run/model"
MODEL = {path.name: path.read_bytes() for path in FOLDER.iterdir()}
PICKLED = {"config.json": MODEL["config.json"], "pytorch_model.bin": b"never opened"}
TOKENIZER = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
REPOSITORIES = {
    "plain": {"main": MODEL | {"modeling.py": b"never run"}},
    "old": {"main": PICKLED, "refs/pr/3": PICKLED | MODEL},
    "bare": {"main": {"config.json": MODEL["config.json"]}},
    "gated": {"main": MODEL},
    "gpt": {"main": MODEL | {"config.json": b'{"model_type": "gpt2"}'}},
    "coded": {"main": MODEL | {"config.json": b'{"auto_map": {"AutoModel": "modeling.Own"}}'}},
    "empty": {"main": {"README.md": b"soon"}},
}


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(path := unquote(urlsplit(self.path).path))
        if self.server.state == "silent":
            self.rfile.read(1)  # until the client gives up
        if self.server.state != "up":
            return None
        _, name, *rest = path.removeprefix("/api/models").strip("/").split("/", 3)
        if name not in REPOSITORIES:
            return self.answer(401, X_Error_Code="RepoNotFound")
        action, wanted = rest or ("revision", "main")
        wanted, _, file = wanted.partition("/") if action == "resolve" else (wanted, "", "")
        revisions = REPOSITORIES[name]
        found = [each for each in revisions if wanted in (each, digest(each.encode()))]
        if not found:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        files, commit = revisions[found[0]], digest(found[0].encode())
        if action == "revision":
            listing = [{"rfilename": file} for file in files]
            return self.answer(200, {"id": f"owner/{name}", "sha": commit, "siblings": listing})
        if action == "tree":
            entries = [{"path": n, "size": len(d), "oid": digest(d)} for n, d in files.items()]
            return self.answer(200, [{"type": "file", **entry} for entry in entries])
        if name == "gated":
            return self.answer(401, X_Error_Code="GatedRepo")
        if file not in files:
            return self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return self.answer(200, files[file], ETag=digest(files[file]), X_Repo_Commit=commit)

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *message):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.state, server.requests = "up", []
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.mark.parametrize("source", ["owner/plain", "owner/old@refs/pr/3"])
def test_only_data_is_fetched_and_then_works_offline(hub, monkeypatch, source):
    folder, expected = open_checkpoint(source).folder, open_checkpoint(FOLDER)
    assert {path.name for path in Path(folder).iterdir()} == MODEL.keys()
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    for hub.state in "down", "silent":
        checkpoint = open_checkpoint(source)
        assert (checkpoint.read("embeddings/words") == expected.read("embeddings/words")).all()
        assert load_tokenizer(checkpoint.folder).pieces == load_tokenizer(FOLDER).pieces
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert (open_checkpoint(source).folder, hub.requests) == (folder, [])


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("owner/bare", "lacks a model.safetensors or a pytorch_model.bin"),
        ("owner/old@v9", 'no branch, tag or commit "v9"'),
        ("owner/gated", "gated. Accept its terms"),
        ("owner/plian", "no such model. Check the spelling"),
        ("owner/gpt", '"gpt2" is not supported. Choose .*bert, roberta'),
        ("owner/coded", '"auto_map".* is not supported'),
        ("owner/empty", "no config.json"),
    ],
)
def test_a_refusal_names_the_remedy_and_fetches_no_weights(tmp_path, source, remedy):
    with pytest.raises(UserError, match=remedy):
        open_checkpoint(source)
    assert not [*tmp_path.rglob("*.bin"), *tmp_path.rglob("*/snapshots/*/*.safetensors")]


def fill_as_transformers(monkeypatch, files, names):
    """Fetches single files, which leaves no list of the others, and then goes offline."""
    monkeypatch.setitem(REPOSITORIES, "part", {"main": files})
    for name in "config.json", "model.safetensors", *names:
        with contextlib.suppress(errors.EntryNotFoundError):
            hf_hub_download("owner/part", name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_a_partial_snapshot_gives_no_vectors_until_it_is_completed(monkeypatch):
    kinds = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in kinds.items()]
    files = MODEL | {"modules.json": json.dumps(modules).encode(), "1_Pooling/config.json": b"{}"}
    fill_as_transformers(monkeypatch, files, TOKENIZER)
    with pytest.raises(UserError, match=r"may lack modules\.json.*with the network on"):
        bert.Embedder.load("owner/part")
    for offline in False, True:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        assert (bert.Embedder.load("owner/part").embed("a") ** 2).sum() == pytest.approx(1)


@pytest.mark.parametrize("shards", [1, 2])
def test_pytorch_files_and_dense_modules_are_fetched(models, tmp_path, monkeypatch, shards):
    folder = shutil.copytree(models / "encoder", tmp_path / "source")
    add_modules(folder, [(5, "Tanh", True)])
    expected = bert.Embedder.load(folder).embed("good film")
    as_pytorch(folder, shards), as_pytorch(folder / "2_Dense")
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    monkeypatch.setitem(REPOSITORIES, "dense", {"main": files})
    snapshot = Path(open_checkpoint("owner/dense").folder)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_allclose(bert.Embedder.load("owner/dense").embed("good film"), expected)

    (snapshot / "2_Dense/pytorch_model.bin").unlink()
    assert open_checkpoint("owner/dense").shapes  # training doesn't need it
    with pytest.raises(UserError, match="may lack 2_Dense/"):
        bert.Embedder.load("owner/dense")


def test_a_partial_snapshot_needs_its_tokenizers_settings(monkeypatch):
    fill_as_transformers(monkeypatch, MODEL, ["vocab.txt"])
    with pytest.raises(UserError, match=r"may lack .*tokenizer_config\.json"):
        open_checkpoint("owner/part")


@pytest.mark.parametrize("name", ["reviews", "ranker"])
def test_a_partial_snapshot_classifies_unless_its_activation_is_unknown(monkeypatch, models, name):
    files = {path.name: path.read_bytes() for path in (models / name).iterdir()}
    files["config.json"] = files["config.json"].replace(b'"sentence_transformers"', b'"other"')
    fill_as_transformers(monkeypatch, files, TOKENIZER)
    refusal = pytest.raises(UserError, match="may lack")
    with refusal if name == "ranker" else contextlib.nullcontext():
        assert bert.Classifier.load("owner/part").labels == ("bad", "fine", "good")


def test_no_network_and_no_cache(hub):
    hub.state = "down"
    with pytest.raises(UserError, match=r"not cached .* the network, or download"):
        open_checkpoint("owner/plain")


@pytest.mark.parametrize("source", ["./tiny", "run/modle", "a/b/c", "tiny/bert_model.ckpt"])
def test_a_mistyped_path_never_goes_to_the_hub(hub, tmp_path, source):
    (tmp_path / "run").mkdir()
    with pytest.raises(UserError, match="no such file"):
        open_checkpoint(source)
    assert hub.requests == []
