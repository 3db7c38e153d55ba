"""Secrets in their real forms, made when a test runs, so that no file here looks as if it held one."""

import random
import string


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def hub_token():
    return "hf_" + noise(34, string.ascii_letters)


def github_token():
    return f"github_pat_11{noise(20)}_{noise(59)}"


def private_key(kind="", headers=""):
    body = noise(640)
    lines = "\n".join(body[start : start + 64] for start in range(0, len(body), 64))
    label = f"{kind} PRIVATE KEY".strip()
    return f"-----BEGIN {label}-----\n{headers}{lines}\n-----END {label}-----\n"


def login_url(login, rest="pypi.acme.io/simple", scheme="https"):
    return f"{scheme}://{login}@{rest}"
