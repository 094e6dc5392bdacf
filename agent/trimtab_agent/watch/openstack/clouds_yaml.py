"""Finds a cloud as the `openstack` command does: in clouds.yaml, or in the OS_* variables. It needs openstacksdk."""

import yaml
from keystoneauth1.exceptions import AuthPluginException
from openstack.config import OpenStackConfig
from openstack.exceptions import ConfigException

from trimtab_agent.watch.openstack.client import CALL_SECONDS, Client
from trimtab_agent.watch.text import shown


class BadCloud(Exception):
    pass


def connect(name: str | None) -> Client:
    try:
        cloud = OpenStackConfig(app_name="trimtab").get_one(name)
        session = cloud.get_session()
    except yaml.MarkedYAMLError as error:  # its text quotes the line, which may hold a password
        mark = error.problem_mark
        raise BadCloud(
            f"{shown(mark.name)} is not valid YAML, at line {mark.line + 1}." if mark else "Bad YAML."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise BadCloud("clouds.yaml is not UTF-8 text.") from None
    except (ConfigException, AuthPluginException, OSError) as error:
        raise BadCloud(
            f"{shown(str(error)).rstrip('.')}. Give --cloud a name from clouds.yaml, or set the OS_* variables."
        ) from None
    session.timeout = session.timeout or CALL_SECONDS
    endpoints = {service: url for service in ("compute", "placement") if (url := cloud.get_endpoint(service))}
    return Client(session, cloud.get_region_name() or "", cloud.get_interface() or "public", endpoints)
