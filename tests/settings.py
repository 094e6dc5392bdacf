"""The product's settings, on a scratch folder and on the stack that TRIMTAB_TEST_STACK names."""

import atexit
import os
import shutil
import tempfile

from tests.support.stack import PRODUCTION

for name in [name for name in os.environ if name.startswith("TRIMTAB_") and not name.startswith("TRIMTAB_TEST_")]:
    del os.environ[name]
os.environ["TRIMTAB_DATA"] = tempfile.mkdtemp(prefix="trimtab-test-")
atexit.register(shutil.rmtree, os.environ["TRIMTAB_DATA"], ignore_errors=True)
if PRODUCTION:
    os.environ["TRIMTAB_DATABASE_URL"] = "postgresql://trimtab@127.0.0.1/postgres"  # conftest adds the port

from project.settings import *  # noqa: E402, F403

SECRET_KEY = "for the tests in this process, since only a command makes a key"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client would first list every static file
