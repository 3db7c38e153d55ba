"""What holds for the options of every command."""

import pytest
import typer

from envbuild.cli.app import COMMANDS, build_app
from tests.support.cli import envbuild


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_drops_a_value(name):
    command = typer.main.get_command(build_app([name])).commands[name]
    options = [one for one in command.params if one.param_type_name == "option"]
    single = [one.opts[0] for one in options if not one.is_flag and not one.multiple]
    assert single
    for flag in single:
        with pytest.raises(Exception, match=f"^{flag} takes one value"):
            command.make_context(name, [flag, "1", f"{flag}=2"])


def test_a_second_model_is_a_usage_error(tmp_path):
    run = envbuild("make", "--gpu=cpu", "--model", "a/one", "--model", "a/two", "--json", cwd=tmp_path)
    assert (run.code, run.json["error"]["code"]) == (2, "usage")
    assert "--model" in run.json["error"]["message"]
    assert not list(tmp_path.iterdir())


def test_the_same_value_and_the_engines_own_flags_may_repeat():
    command = typer.main.get_command(build_app(["serve"])).commands["serve"]
    words = ["m", "--port=1", "--port", "1", "--gpu=a", "--gpu=b", "--", "--out", "a", "--out", "b"]
    given = command.make_context("serve", words).params
    assert (given["port"], len(given["gpus"]), len(given["arguments"])) == (1, 2, 4)
