"""The index's side of a search for a model: which releases there are, their facts, and their stacks."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from envbuild.errors import SurroundingsError
from envbuild.index.model_releases import updated_history
from envbuild.make.live import first_sound
from envbuild.make.shipped import Answer
from envbuild.matrix.ladder import Step
from envbuild.models.knowledge import ModelKnowledge
from envbuild.resolve.releases import Releases
from envbuild.resolve.request import Request
from envbuild.resolve.search import Search
from envbuild.resolve.solve import unresolvable
from envbuild.resolve.tools import SearchTools


class LiveReleases:
    def __init__(self, tools: SearchTools, knowledge: ModelKnowledge) -> None:
        self._tools, self._knowledge = tools, knowledge

    def versions(self, request: Request) -> Iterator[str]:
        """The incumbent's, then newest first. Each has been read when it is given."""
        releases = Releases(request, self._tools.index, self._tools.catalog).to_try(self._tools)
        if not releases:
            # The search knows best how to say why there is none.
            first_sound(Search(request, self._tools), request)
        for release in releases:
            self.read(request.engine.package, release.version)
            yield release.version

    def read(self, package: str, version: str) -> None:
        """If the shipped facts lack a release, read it and all the others that they lack. Not offline."""
        knowledge, index = self._knowledge, self._tools.index
        history, data = knowledge.history(package), knowledge.data(package)
        if data.read and not history.release(version) and not index.settings.offline:
            knowledge.learn(
                package, updated_history(package, data, history, index, self._tools.progress, version)
            )

    def answer(self, request: Request, version: str) -> Answer:
        # A pin would also select a release that was yanked.
        only = request if request.pinned else replace(request, specifier=f">={version},<={version}")
        if not any(Releases(only, self._tools.index, self._tools.catalog).of_engine()):
            finding = unresolvable(request.engine.package, version, "it is yanked, or not on the index")
            return Answer((Step(version, finding=finding),))
        answer = first_sound(Search(only, self._tools), only)
        codes = {step.finding.code for step in answer.passed_over if step.finding}
        if self._tools.index.settings.offline and not answer.sealed and "unresolvable" in codes:
            raise SurroundingsError("offline", "The resolver's cache may lack what the index has.")
        return answer
