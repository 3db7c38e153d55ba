"""The matrix as one self-contained HTML page. Every answer is worked out here; the page only looks it up."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from envbuild.matrix.cells import Column, Row, View
from envbuild.matrix.model_list import load_model_list
from envbuild.matrix.tried import current_trials

_TEMPLATES = Path(__file__).with_name("templates")
_OLDEST_DRIVER = 100


def _turning_points(row: Row) -> list[int]:
    """The drivers from which the row's answer may differ, so that the page answers any driver exactly."""
    limits = {step.min_driver for step in row.steps or ()} | {row.gpu.last_driver and row.gpu.last_driver + 1}
    return sorted({_OLDEST_DRIVER, *filter(None, limits)})


def _row(view: View, row: Row) -> dict[str, Any]:
    cells = view.cells(row, [Column(driver, None) for driver in _turning_points(row)])
    return {"engine": row.engine, "cells": msgspec.to_builtins(cells)}


def _gpus(view: View, rows: Sequence[Row]) -> list[dict[str, Any]]:
    cards: dict[tuple[str, str], dict[str, int | None]] = {}
    for card in view.catalog.gpus.cards:
        cards.setdefault((str(card.arch), str(card.platform)), {})[str(card.name)] = card.first_driver
    gpus: dict[tuple[str, str], dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: (row.gpu.arch.is_cpu, row.platform != "x86_64", row.gpu.arch)):
        key = str(row.gpu.arch), row.platform
        entry = {"arch": key[0], "platform": key[1], "example": view.example(row), "rows": []}
        gpus.setdefault(key, {**entry, "cards": list(cards.get(key, {}).items())})["rows"].append(
            _row(view, row)
        )
    return list(gpus.values())


def _models(view: View, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """In the list's order. `trials` has each stack's outcomes on an architecture, oldest driver first."""
    models: dict[str, dict[str, Any]] = {each.id: {} for each in load_model_list(view.catalog).models}
    for stack in dict.fromkeys(step.stack for row in rows for step in row.steps or () if step.stack):
        trials = sorted(
            current_trials(view.stack(stack).record, view.catalog), key=lambda t: (t.driver, t.step)
        )
        for tried in {(each.kind, each.gpu, each.driver): each for each in trials}.values():
            model = models.setdefault(tried.model, {})
            model |= {"id": tried.model, "started": tried.started, "kind": tried.kind.rpartition(" ")[0]}
            mended = f"The first line stopped it, so make gives {tried.line or 'fewer flags'}." * bool(
                tried.step
            )
            outcome = [tried.driver, tried.result, tried.detail or mended]
            model.setdefault("trials", {}).setdefault(f"{stack} {tried.gpu}", []).append(outcome)
    return list(filter(None, models.values()))


def _policy_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(view: View, rows: Sequence[Row], columns: Sequence[Column]) -> str:
    script, style = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.js", "page.css"))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    data = {
        "gpus": _gpus(view, rows),
        "models": _models(view, rows),
        "engines": list(dict.fromkeys(row.engine for row in rows if not row.gpu.arch.is_cpu)),
        "columns": [{"driver": column.driver, "cuda": column.cuda} for column in columns],
        "releases": [[release.version, release.driver] for release in view.catalog.cuda.releases],
    }
    return environment.from_string((_TEMPLATES / "page.html.j2").read_text("utf-8")).render(
        data=data,
        derived=view.derived,
        script=script,
        style=style,
        policy=f"default-src 'none'; script-src {_policy_hash(script)}; style-src {_policy_hash(style)}",
    )
