"""The master secret: from `state.secret`, or else from a file in the state folder. It is never in the database."""

import hmac
import secrets
from pathlib import Path

from callgate.config.state import SECRET_BYTES
from callgate.config.variables import UNSET
from callgate.state import StateError
from callgate.state.database import Database
from callgate.state.folder import write_privately

SECRET_FILE = "master-secret"  # apart from the database, so that a copy of that yields no address
_HOW_TO_COPY = "`callgate state secret` gives the value for `state.secret`, where the file is."


def derived(master: bytes, purpose: str) -> bytes:
    return hmac.digest(master, purpose.encode(), "sha256")


def master_secret(folder: Path, setting: str, database: Database) -> bytes:
    """Raises StateError unless the setting, the file and the database agree, as far as each has a say."""
    path, in_file, known = folder / SECRET_FILE, secret_in(folder), database.fingerprint()
    if setting == UNSET:
        raise StateError("`state.secret` names a variable that is not set. Set it in the environment, or in .env.")
    secret = bytes.fromhex(setting.strip()) or in_file
    if in_file and secret != in_file:
        raise StateError(f"`state.secret` differs from {path}. {_HOW_TO_COPY} If the file is wrong, delete it.")
    if not secret and known:
        advice = f"Give the secret of the state in {database.place}. {_HOW_TO_COPY}"
        raise StateError(f"{path} is missing, and `state.secret` is not set. {advice}")
    if not secret:
        write_privately(path, secret := secrets.token_bytes(SECRET_BYTES))

    own = derived(secret, "fingerprint").hex()
    if not known and (setting or not database.is_in_folder):  # else all who open the database find the same file
        known = database.keep_fingerprint(own)
    if known not in ("", own):
        which = "`state.secret`" if setting else path
        raise StateError(f"{which} is not the secret of the state in {database.place}. {_HOW_TO_COPY}")
    return secret


def secret_in(folder: Path) -> bytes:
    """Empty if there is no file."""
    path = folder / SECRET_FILE
    if not path.exists():
        return b""
    if len(secret := path.read_bytes()) != SECRET_BYTES:
        raise StateError(f"{path} is damaged. Restore it, or delete it and issue every key and address again.")
    return secret
