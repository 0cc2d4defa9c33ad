"""The openai and huggingface_hub packages, and LangChain through them, as their users call them."""

import asyncio

import numpy as np
import pytest
from huggingface_hub import AsyncInferenceClient, InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from numpy.testing import assert_allclose
from servers import serving, write_byte_table

import bert

pytestmark = pytest.mark.interop

MINI_LM, KEY = "sentence-transformers/all-MiniLM-L6-v2", "sesame"
TEXTS = ["Oslo is the capital of Norway.", "Cats sleep a lot. 😀", "Boil the egg for six minutes."]
STORY = "Ann lives in Oslo 😀 and Bob in Rome."


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BERT_API_KEY", KEY)
        patch.setenv("LANGSMITH_TRACING", "false")
        yield


@pytest.fixture(scope="module")
def model():
    return bert.Embedder.load(MINI_LM)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    table = write_byte_table(tmp_path_factory.mktemp("table"))
    with serving(init_checkpoint=MINI_LM, tiktoken_file=table) as client:
        yield client.url


def test_openai(url, model):
    import openai

    client, expected = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY), model.embed(TEXTS)
    for asked in {}, {"encoding_format": "float"}:
        answer = client.embeddings.create(model=MINI_LM, input=TEXTS, **asked)
        assert_allclose([each.embedding for each in answer.data], expected, atol=1e-6)
    (short,) = client.embeddings.create(model="any", input=TEXTS[0], dimensions=64).data
    assert_allclose(short.embedding, expected[0, :64] / np.linalg.norm(expected[0, :64]), atol=1e-6)
    assert [each.id for each in client.models.list()] == [MINI_LM]
    with pytest.raises(openai.UnprocessableEntityError, match="have only 384"):
        client.embeddings.create(model="any", input="a", dimensions=1536)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").embeddings.create(model="any", input="a")


def test_huggingface_hub_on_an_embedder(url, model):
    client, expected = InferenceClient(url, token=KEY, provider="hf-inference"), model.embed(TEXTS)
    assert_allclose(client.feature_extraction(TEXTS, truncate=True), expected, atol=1e-6)
    cosines = client.sentence_similarity(TEXTS[0], TEXTS[1:])
    assert_allclose(cosines, expected[1:] @ expected[0], atol=1e-6)
    assert client.health_check() and client.get_endpoint_info()["max_input_length"] == 256
    with pytest.raises(HfHubHTTPError, match="have only 384"):
        client.feature_extraction("a", dimensions=1536)


def test_huggingface_hub_on_other_heads(models):
    def both(name, predictor, method, *texts, **keywords):
        with serving(init_checkpoint=models / name) as client:
            answer = getattr(InferenceClient(client.url, token=KEY), method)(*texts, **keywords)
        return answer, predictor.load(models / name).predict(*texts)

    labels, own = both("reviews", bert.Classifier, "text_classification", STORY)
    assert {each.label: each.score for each in labels} == pytest.approx(own.scores)
    found, own = both("entities", bert.Tagger, "token_classification", STORY)
    assert found and [(e.entity_group, e.start, e.end, e.word, e.score) for e in found] == [
        (e.type, e.start, e.end, e.text, pytest.approx(e.score)) for e in own.entities
    ]
    found, own = both("squad", bert.QuestionAnswerer, "question_answering", "who", STORY)
    assert (found.answer, found.start, found.score) == (own.answer, own.start, own.score)
    found, own = both("pretrained", bert.MaskFiller, "fill_mask", "a [MASK] film", top_k=2)
    assert [(each.sequence, each.token, each.score) for each in found] == [
        (f"a {each.word} film", each.id, each.score) for each in own.masks[0].candidates[:2]
    ]


def check_langchain(embeddings, model):
    from langchain_core.vectorstores import InMemoryVectorStore

    assert_allclose(embeddings.embed_documents(TEXTS), model.embed(TEXTS), atol=1e-6)
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings)
    ((document, score),) = store.similarity_search_with_score("Do kittens nap?", k=1)
    best = model.search("Do kittens nap?", TEXTS)[0]
    assert (document.page_content, score) == (TEXTS[1], pytest.approx(best.score, abs=1e-5))


def test_langchain_through_openai(url, model, monkeypatch):
    import tiktoken
    from langchain_openai import OpenAIEmbeddings

    settings = {"base_url": f"{url}/v1", "api_key": KEY}
    check_langchain(OpenAIEmbeddings(check_embedding_ctx_length=False, **settings), model)
    # By default it sends ids. The real table would be downloaded, so one of bytes stands in.
    ranks = {bytes([n]): 1000 + n for n in range(256)}
    table = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "encoding_for_model", lambda name: table)
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: table)
    check_langchain(OpenAIEmbeddings(**settings), model)


def test_langchain_through_huggingface_hub(url, model):
    from langchain_huggingface import HuggingFaceEndpointEmbeddings

    embeddings = HuggingFaceEndpointEmbeddings()  # it refuses a URL as its model
    embeddings.client = InferenceClient(url, token=KEY)
    embeddings.async_client = AsyncInferenceClient(url, token=KEY)
    check_langchain(embeddings, model)
    vector = asyncio.run(embeddings.aembed_query(TEXTS[0]))
    assert_allclose(vector, model.embed(TEXTS[0]), atol=1e-6)


def test_an_embedder_is_itself_an_embedding_for_langchain(model):
    check_langchain(model, model)
