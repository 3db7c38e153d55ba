"""Gathers what the rules need to know of a model on a release, or on a finished stack."""

from __future__ import annotations

from envbuild.catalog.catalog import Catalog
from envbuild.catalog.engine import Engine
from envbuild.models.description import ModelDescription
from envbuild.models.knowledge import ModelKnowledge
from envbuild.rules.models.case import ModelCase
from envbuild.rules.subject import Subject
from envbuild.stack.record import Pin, Record
from envbuild.wheels.facts import Facts
from envbuild.wheels.summaries import Summaries


class ModelCases:
    """The catalog, with its data about models read once. It needs no network."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.knowledge = ModelKnowledge(catalog)
        self._summaries = Summaries(catalog.folders)

    def of_release(
        self, model: ModelDescription, engine: Engine, version: str, platform: str | None
    ) -> ModelCase:
        """Before anything is resolved. With no `platform`, the index's wheel is not the one in question."""
        facts = self._summaries.find(engine.package, version, platform) if platform else None
        subject = Subject({engine.package: facts} if facts else {}, {engine.package: version}, engine=engine)
        return ModelCase(model, engine, subject, self.knowledge)

    def of_record(self, model: ModelDescription, record: Record) -> ModelCase:
        engine = self.catalog.engine(record.engine)
        pins = (pin for pin in record.wheels if pin.name in engine.own_packages)
        wheels = {pin.name: facts for pin in pins if (facts := self._facts(pin))}
        subject = Subject(wheels, record.versions, complete=True, engine=engine)
        return ModelCase(model, engine, subject, self.knowledge)

    def _facts(self, pin: Pin) -> Facts | None:
        for facts in self._summaries.wheels(pin.name):
            if facts.sha256 == pin.sha256:
                return facts
        # A wheel that only a live search has read. A shipped answer must not pay for these imports.
        from envbuild.index.cache import FactsCache
        from envbuild.index.client import Index
        from envbuild.index.settings import IndexSettings

        return FactsCache(Index(IndexSettings(offline=True))).lookup(pin.sha256)
