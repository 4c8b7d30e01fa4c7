"""Published models from a Hub that cuts downloads short, and from this machine's cache."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants, file_download
from safetensors.torch import load_file

from commands import refused
from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve_spaces.pretrained.backbones import timm_model
from evolve_spaces.pretrained.cards import read_card
from evolve_spaces.pretrained.text import TextSpace
from networks import make
from training import bert_folder, timm_folder

COMMIT = "0" * 40


@pytest.fixture
def requests(here, monkeypatch):
    """The paths asked of a Hub that has every file, and ends each download before its content."""
    asked = []

    class Cutting(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(200)
            for name, value in {"X-Repo-Commit": COMMIT, "ETag": "a", "Content-Length": 99}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Cutting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(here / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setattr(file_download.time, "sleep", lambda _: None)  # between its retries
        yield asked
        server.shutdown()


def snapshot(here, repository):
    cache = here / "hub" / f"models--{repository.replace('/', '--')}"
    (cache / "refs").mkdir(parents=True)
    (cache / "refs" / "main").write_text(COMMIT)
    return cache / "snapshots" / COMMIT


@pytest.mark.parametrize("name", ["timm/test_resnet.r160_in1k", "someone/model"])
def test_a_download_that_is_cut_is_explained(requests, name):
    with pytest.raises(UsageError, match=f"Cannot load the model '{name}'"):
        timm_model(read_card(name), 2, 32, published=True)
    assert requests


@pytest.mark.parametrize(
    ("name", "repository"),
    [("test_resnet.r160_in1k", "timm/test_resnet.r160_in1k"), ("someone/model", "someone/model")],
)
def test_timm_weights_in_the_cache_are_loaded_without_a_request(here, requests, name, repository):
    folder = timm_folder(snapshot(here, repository), "test_resnet")
    loaded = timm_model(read_card(name), 2, 32, published=True).state_dict()
    for key, tensor in load_file(f"{folder}/model.safetensors").items():
        assert key.startswith("fc.") or torch.equal(loaded[key], tensor)
    assert not requests


@pytest.mark.slow
def test_a_text_model_in_the_cache_is_loaded_without_a_request(here, requests):
    bert_folder(snapshot(here, "someone/bert"))
    space = make(TextSpace, DataInfo(), models="someone/bert", pretrained={"max_length": 8})
    space.fetch()
    assert not requests


@pytest.mark.parametrize(
    ("space", "setting"),
    [("pretrained", "lengths=16"), ("text", "resolutions=32"), ("pretrained", "max_length=8")],
)
def test_a_setting_for_the_other_kind_of_model_is_refused(here, space, setting):
    said = refused("search", "--space", space, "--set", f"pretrained.{setting}")
    assert f"pretrained.{setting.partition('=')[0]} does nothing in the space {space}" in said
