import pytest

from envbuild.errors import InputError
from envbuild.oci.reference import Repository, parse_docker_image, parse_repository


@pytest.mark.parametrize(("text", "name"), [("team/serving", "team/serving"), ("a.b", "library/a.b")])
def test_a_host_is_implied_for_an_image_to_read_and_never_for_a_push(text, name):
    assert parse_docker_image(text) == (Repository("docker.io", name), "latest")
    with pytest.raises(InputError, match="for Docker Hub"):
        parse_repository(text)


@pytest.mark.parametrize("text", ["example.com/a/b", "host:5000/a", "[::1]:5000/a", "docker.io/a"])
def test_both_readings_agree_once_the_host_is_named(text):
    assert parse_docker_image(text)[0] == parse_repository(text)


@pytest.mark.parametrize(
    "text", ["host/Repo", "host/repo:tag", "https://host/repo", "me:s3cret@host/repo", "a.b/" + "c" * 252, ""]
)
def test_a_bad_repository_is_refused(text):
    with pytest.raises(InputError) as caught:
        parse_repository(text)
    assert caught.value.code == "bad-repository"
    assert "s3cret" not in caught.value.message
