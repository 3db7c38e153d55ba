"""A stack's id does not cover the templates' text, so `RECIPE` has to rise when they do something else."""

import ast
import io
import json
import shutil
import tokenize
from pathlib import Path

import pytest
from msgspec.structs import replace

from envbuild.stack import context, recipe
from envbuild.stack.context import STACK_ID_LABEL, render_context, seal, text_hash
from envbuild.stack.recipe import RECIPE, STACK_LABEL
from envbuild.stack.record import Compat, Copied
from envbuild.stack.spec import File, HealthCheck, ImageSpec, SearchPath, User, Wheel, WheelLayer
from envbuild.stack.store import read_stack, stacks_in
from tests.support.drafts import draft, runtime

# Add a line for each new recipe. Never change one: images with those ids exist.
FINGERPRINTS = {
    1: "1f711129cbd83f28",
    2: "1b1927a2b8d4f0da",
}
# The same for what only --copy and --compat bring in.
OPTIONS_FINGERPRINTS = {
    1: "e399a1b7ca5fe7cd",
    2: "7522e5fd254a51ac",
}


def wheel(name, source=None):
    return Wheel(name, "1.0", f"{name}-1.0-py3-none-any.whl", "0" * 64, 10, source)


# Between them, these three take every branch of the Dockerfile.
PLAIN = ImageSpec(
    recipe=0,
    platform="x86_64",
    base_image="base:1",
    python="3.12",
    venv="/opt/venv",
    installer=wheel("uv"),
    layers=(WheelLayer("engine", "engine", ((wheel("engine"),),)),),
    system_packages=(),
    files=(),
    search_path=SearchPath(("/first",), ()),
    variables={},
    user=User("user", 1, 2, "/home/user"),
    port=80,
    health_check=HealthCheck(("true",), 1, 2, 3),
    entry_point=("serve",),
    default_arguments=("--help",),
    labels={STACK_LABEL: "plain"},
)
FULL = replace(
    PLAIN,
    layers=(
        WheelLayer("cuda", "cuda", ((wheel("a"),), (wheel("b", "https://vendor.example/simple"),))),
        *PLAIN.layers,
        WheelLayer("extra", "extra", ((wheel("c", "https://vendor.example/c.whl"),),)),
    ),
    system_packages=("gcc",),
    toolkit_image="toolkit:1",
    wheel_toolkit="/opt/venv/cuda",
    files=(File("ninja.py", "/first/ninja", 0o755),),
    search_path=SearchPath(("/first",), ("/last",)),
    variables={"B": "$1", "A": '"'},
)
WITH_OPTIONS = replace(
    FULL,
    compat=wheel("compat", "https://vendor.example/compat.tar.xz"),
    files=(File("compat_switch.py", "/site/a.py", 0o644), File("compat_switch.pth", "/site/a.pth", 0o644)),
    copied=(Copied("/app", "folder", 0o755),),
)
TEMPLATES = sorted(path.name for path in context.TEMPLATES.iterdir() if path.is_file())


def without_python_comments(text):
    lines = text.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and not token.string.startswith("#!"):
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            for row in range(node.lineno, node.end_lineno + 1):
                lines[row - 1] = ""
    return lines


def is_comment(line):
    """A shebang and a Dockerfile's parser directives look like comments, and are not."""
    return line.lstrip().startswith("#") and not line.startswith(("#!", "# syntax=", "# escape="))


def what_it_does(path, text):
    if path.endswith(".txt"):
        return text
    if path.endswith(".py"):
        lines = without_python_comments(text)
    else:
        lines = [line for line in text.splitlines() if not is_comment(line) and STACK_ID_LABEL not in line]
    return [line.rstrip() for line in lines if line.strip()]


def fingerprint(specs=(PLAIN, FULL)):
    contexts = [render_context(spec) for spec in specs]
    code = [{path: what_it_does(path, text) for path, text in files.items()} for files in contexts]
    return text_hash(json.dumps(code, sort_keys=True))[:16]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Switches to a copy of the templates in which one text is replaced."""

    def edit(name, old, new):
        folder = shutil.copytree(context.TEMPLATES, tmp_path / "templates")
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))
        monkeypatch.setattr(context, "TEMPLATES", folder)

    return edit


def test_the_templates_do_what_the_recipe_stands_for():
    advice = "The same ImageSpec now gives another image. Raise RECIPE, and add its fingerprint here."
    assert FINGERPRINTS.get(RECIPE) == fingerprint(), advice
    assert OPTIONS_FINGERPRINTS.get(RECIPE) == fingerprint([WITH_OPTIONS]), advice
    assert max(FINGERPRINTS) == RECIPE


def test_the_fingerprint_covers_every_template():
    rendered = {path.rpartition("/")[2] for spec in (FULL, WITH_OPTIONS) for path in render_context(spec)}
    assert {name.removesuffix(".j2") for name in TEMPLATES} <= rendered


def test_a_new_recipe_is_a_new_id(monkeypatch):
    before = seal(draft()).record.stack_id
    monkeypatch.setattr(recipe, "RECIPE", RECIPE + 1)
    assert seal(draft()).record.stack_id != before


def test_a_stack_of_the_first_recipe_still_has_the_spec_that_the_direct_builder_needs():
    stored = stacks_in(Path(__file__).parents[1] / "releases/33ba3d4/files")
    assert {recipe.stored_spec(read_stack(path).record).recipe for path in stored} == {1}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [(name, "\n\n", "\n\n# A remark.\n") for name in TEMPLATES]
    + [(name, '"""', '"""A remark.\n\n') for name in TEMPLATES if name.endswith(".py")],
)
def test_a_comment_or_a_docstring_changes_no_id_and_needs_no_new_recipe(edit, name, old, new):
    record = draft(runtime=runtime(compilers=("nvcc",), cuda_home="nvidia/cu13", toolkit_image="toolkit:1"))
    record = replace(record, compat=Compat("1", "https://vendor.example/a.tar.xz", "0" * 64, 2, {"T4": (1,)}))
    before, fingerprint_before = seal(record), fingerprint([FULL, WITH_OPTIONS])
    edit(name, old, new)
    after = seal(record)
    assert after.files != before.files
    assert after.record.stack_id == before.record.stack_id
    assert fingerprint([FULL, WITH_OPTIONS]) == fingerprint_before


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Dockerfile.j2", "USER 0", "USER 1"),
        ("Dockerfile.j2", '"/usr/local/cuda/compat"', '"/usr/local/cuda/doc"'),
        ("cuda_home.py", '"lib64"', '"lib32"'),
        ("install.py", "0o022", "0o077"),
        ("ninja.py", "python -IS", "python"),
        ("system.sh", "[ $# -eq 0 ]", "[ $# -eq 1 ]"),
    ],
)
def test_a_change_of_behaviour_needs_a_new_recipe(edit, name, old, new):
    before = fingerprint()
    edit(name, old, new)
    assert fingerprint() != before
