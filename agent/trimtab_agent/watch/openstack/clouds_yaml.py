"""Finds a cloud as the `openstack` command does: in clouds.yaml, or in the OS_* variables. It needs openstacksdk."""

import yaml
from keystoneauth1.exceptions import AuthPluginException
from openstack.config import OpenStackConfig
from openstack.exceptions import ConfigException

from trimtab_agent.watch.openstack.client import CALL_SECONDS, Client
from trimtab_agent.watch.text import shown

_NO_FILE = (
    "No clouds.yaml could be read: it is missing, unreadable or not valid YAML in UTF-8. It is looked for at "
    "OS_CLIENT_CONFIG_FILE, in this folder, in ~/.config/openstack and in /etc/openstack."
)
_MISFIT = (
    "A key under the cloud's auth is misspelt, or does not suit its auth_type. "
    "An application credential needs auth_type: v3applicationcredential."
)


class BadCloud(Exception):
    pass


def connect(name: str | None) -> Client:
    try:
        config = OpenStackConfig(app_name="trimtab")
        if name and not config.config_filename and name not in config.get_cloud_names():
            raise BadCloud(_NO_FILE)
        cloud = config.get_one(name)
        session = cloud.get_session()
    except (yaml.YAMLError, UnicodeError):  # its text may quote a password
        raise BadCloud(_NO_FILE) from None
    except TypeError:  # the keys become the plugin's arguments
        raise BadCloud(_MISFIT) from None
    except (ConfigException, AuthPluginException, OSError) as error:
        raise BadCloud(
            f"{shown(str(error)).rstrip('.')}. Give --cloud a name from clouds.yaml, or set the OS_* variables."
        ) from None
    if (url := getattr(session.auth, "auth_url", None)) and not url.lower().startswith(("https://", "http://")):
        raise BadCloud("The cloud's auth_url must begin with https:// or http://.")
    session.timeout = session.timeout or CALL_SECONDS
    endpoints = {service: url for service in ("compute", "placement") if (url := cloud.get_endpoint(service))}
    return Client(session, cloud.get_region_name() or "", cloud.get_interface() or "public", endpoints)
