"""Signs a pushed image and attests its attachments, by running cosign."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError, SurroundingsError
from envbuild.oci.referrers import Attachment
from envbuild.progress import Progress
from envbuild.publish.sbom import SBOM_TYPE
from envbuild.redact import redact

REPORT_PREDICATE = "urn:envbuild:report:v1"

# With a configuration that names no service and a root that trusts none, cosign contacts only the registry.
_NO_SERVICES = {
    "--signing-config": {"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"},
    "--trusted-root": {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"},
}


class Signing(Struct, frozen=True):
    """With no `key` it is keyless, which always uses Sigstore's services."""

    key: str | None = None
    transparency_log: bool = False


def signing_of(sign: bool, key: str | Path | None, transparency_log: bool) -> Signing | None:
    if not sign:
        if key is not None or transparency_log:
            raise InputError("usage", "--key and --transparency-log are about signing. Add --sign.")
        return None
    if key is None:
        return Signing()
    # An unset variable in a script must not turn into a keyless signature, which is public.
    if "://" not in str(key) and not os.path.isfile(key):
        raise InputError("usage", "--key names no file. It takes a key's path, or a URI such as env://NAME.")
    return Signing(str(key), transparency_log)


class Signer:
    """Making one tries cosign and the key, so that a wrong password shows before anything is pushed."""

    def __init__(self, signing: Signing, plain_http: bool, progress: Progress) -> None:
        program = shutil.which("cosign")
        if program is None:
            raise SurroundingsError("no-cosign", "--sign needs cosign 3 or newer on PATH.")
        self._program = program
        self._signing = signing
        self._plain_http = plain_http
        self._progress = progress
        if signing.key:
            self._run("open the key", "public-key", f"--key={signing.key}", f"--outfile={os.devnull}")

    def sign(self, reference: str, attachments: Sequence[Attachment]) -> None:
        """The signature comes last, so a signed image has all its attestations."""
        with tempfile.TemporaryDirectory(prefix="envbuild-") as folder:
            flags = self._flags(Path(folder))
            for attachment in attachments:
                predicate = Path(folder, attachment.filename)
                predicate.write_bytes(attachment.content)
                kind = "cyclonedx" if attachment.media_type == SBOM_TYPE else REPORT_PREDICATE
                what = (f"--type={kind}", f"--predicate={predicate}")
                self._run(f"attest {attachment.filename}", "attest", *flags, *what, reference)
            self._run(f"sign {reference}", "sign", *flags, reference)

    def _flags(self, folder: Path) -> list[str]:
        flags = ["--yes", *(["--allow-http-registry"] if self._plain_http else [])]
        if self._signing.key:
            flags.append(f"--key={self._signing.key}")
        if self._signing.key and not self._signing.transparency_log:
            for flag, content in _NO_SERVICES.items():
                path = folder / f"{flag.lstrip('-')}.json"
                path.write_text(json.dumps(content))
                flags.append(f"{flag}={path}")
        return flags

    def _run(self, purpose: str, *arguments: str) -> None:
        """Its lines are passed on as they come: a keyless login prints an address and waits."""
        self._progress.say(f"Asking cosign to {purpose}")
        # cosign refuses this older switch beside a signing configuration.
        env = {name: value for name, value in os.environ.items() if name != "COSIGN_TLOG_UPLOAD"}
        secrets, last = [env.get("COSIGN_PASSWORD", "")], ""
        with subprocess.Popen(
            [self._program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            text=True,
            errors="replace",
        ) as cosign:
            assert cosign.stdin and cosign.stdout
            cosign.stdin.close()
            try:
                for line in filter(None, map(str.strip, cosign.stdout)):
                    last = redact(line, secrets)
                    self._progress.say(f"  {last}")
            except BaseException:
                cosign.kill()
                raise
        if cosign.returncode:
            hint = " The key's password is taken from COSIGN_PASSWORD." if "decrypt" in last else ""
            cause = last.removeprefix("error during command execution: ").rstrip(".")
            raise SurroundingsError(
                "signing-failed", f"cosign could not {purpose}: {cause}.{hint} No tag was set."
            )
