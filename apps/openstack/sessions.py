"""Signs in to a cloud. keystoneauth1 is loaded here at the first use, so a server with no cloud never holds it."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keystoneauth1.session import Session


@contextlib.contextmanager
def open_session(auth_url: str, credential_id: str, secret: str, ca_certificate: str = "") -> Iterator["Session"]:
    """It repeats no request. Never use it within a write."""
    from trimtab_agent.watch.openstack.client import credential_session

    with contextlib.ExitStack() as stack:
        verify: bool | str = True
        if ca_certificate:  # requests takes a CA only from a file
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".pem"))
            print(ca_certificate, file=file, flush=True)
            verify = file.name
        session = credential_session(auth_url.removesuffix("/v3") + "/v3", credential_id, secret, verify)
        stack.callback(session.session.close)
        yield session
