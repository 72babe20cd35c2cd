"""CURVE keys: a rig and its host each prove who they are, and the link is encrypted."""

import os
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

from hil_safety.faults import InputError

KEY_FILES = ("rig.key", "rig.key_secret", "host.key", "host.key_secret")
_DOMAIN = "hil"


def make_keys(folder: Path) -> None:
    """Write a pair of keys for a rig and one for its host, which only this user can read."""
    if existing := [name for name in KEY_FILES if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / existing[0]} exists, and keys are never overwritten")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in KEY_FILES:
            (folder / name).touch(mode=0o600, exist_ok=False)
        for side in ("rig", "host"):
            zmq.auth.create_certificates(folder, side)
    except OSError as error:
        raise InputError(f"cannot write keys in {folder}: {error.strerror}") from None


def _load(path: Path) -> tuple[bytes, bytes]:
    """The public key and, from a .key_secret file, the secret one."""
    try:
        public, secret = zmq.auth.load_certificate(path)
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or holds no key: `hil keys` makes them") from None
    if len(public) != 40 or (path.suffix == ".key_secret" and len(secret or b"") != 40):
        raise InputError(f"{path} holds a damaged key")
    return public, secret or b""


def secure_host(socket: zmq.Socket[bytes], folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _load(folder / "host.key_secret")
    socket.curve_serverkey = _load(folder / "rig.key")[0]


class _OneHost:
    def __init__(self, public_key: bytes) -> None:
        self._public_key = public_key

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self._public_key


def secure_rig(socket: zmq.Socket[bytes], folder: Path) -> ThreadAuthenticator:
    """CURVE alone admits any key, so this starts an authenticator, for the caller to stop."""
    socket.curve_publickey, socket.curve_secretkey = _load(folder / "rig.key_secret")
    socket.curve_server = True
    socket.zap_domain = _DOMAIN.encode()
    host = _OneHost(_load(folder / "host.key")[0])
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.configure_curve_callback(_DOMAIN, host)
    authenticator.start()
    return authenticator
