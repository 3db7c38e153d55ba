import pytest
from huggingface_hub import constants


@pytest.fixture(autouse=True)
def no_hub_for_made_up_models(request, monkeypatch):
    if not request.node.get_closest_marker("container"):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
