"""A list of models with their configs, and an engine whose answers are scripted."""

from types import SimpleNamespace

from envbuild import api
from envbuild.trial.result import Trial
from envbuild.trial.run import Trials
from tests.support.models import model_folder

UNSHIPPED = {"head_dim": 96}
"""Makes a config one of a kind that no shipped trial stands for."""
LIST = """
format = 1
context = 4096
models = [
  { id = "acme/dense" },
  { id = "acme/dense-twin" },
  { id = "acme/experts" },
  { id = "acme/half", made_from = "acme/dense", changes = ["half"] },
]
engines.vllm.cards = ["H100", "A100 80GB"]
changes.half.keys = { torch_dtype = "float16" }
"""


def script_engine(monkeypatch):
    """`stops` gives the sentence for a launch and a driver, or None to start. `asked` has each launch."""
    engine = SimpleNamespace(asked=[], imports=[], result="failed", stops=lambda launch, driver: None)

    def run(trials, launch, driver):
        engine.imports.append(trials.imports)
        engine.asked.append(launch)
        where = {"model": "m", "stack": launch.record.name, "card": "H100", "gpus": launch.gpus}
        if sentence := engine.stops(launch, driver):
            return Trial(result=engine.result, detail=sentence, driver=driver or 580, **where)
        return Trial(result="started", kv_tokens=50_000, max_context=12_345, driver=driver or 580, **where)

    monkeypatch.setattr(Trials, "run", run)
    return engine


class Listing:
    """Trials are written to the overlay, as `rehearse` in a checkout writes them to the shipped data."""

    def __init__(self, root):
        self.root, self.configs, self.overlay = root, root / "configs", root / "matrices"
        self.dense = model_folder(self.configs / "acme--dense", "Qwen3-8B-FP8", **UNSHIPPED)
        self.twin = model_folder(
            self.configs / "acme--dense-twin", "Qwen3-8B-FP8", num_hidden_layers=200, **UNSHIPPED
        )
        self.experts = model_folder(self.configs / "acme--experts", "Qwen3-30B-A3B", **UNSHIPPED)
        self.overlay.mkdir()
        (self.overlay / "kinds.toml").write_text(LIST)
        self.where = {"matrices": [self.overlay], "out": root}
        self.record = api.make(["H100"], write=False, out=root).stack.record

    def rehearse(self, stacks=None, **options):
        stacks = [self.record.name] if stacks is None else stacks
        return api.rehearse_trials(stacks, configs=self.configs, **self.where, **options)

    def make(self, model=None, gpu="H100", **options):
        return api.make([gpu], model=model or self.dense, offline=True, **self.where, **options)
