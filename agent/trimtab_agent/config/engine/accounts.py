"""Users and groups, by name or by number."""

import grp
import pwd

from trimtab_agent.config.engine.setting import Missing
from trimtab_agent.shared.text import quoted


def find_user(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if _is_number(name) else pwd.getpwnam(name)
    except KeyError:
        raise Missing(f"There is no user {quoted(name)}.", account=f"user:{name}") from None


def user_id(name: str) -> int:
    return int(name) if _is_number(name) else find_user(name).pw_uid


def find_group(name: str) -> grp.struct_group:
    try:
        return grp.getgrgid(int(name)) if _is_number(name) else grp.getgrnam(name)
    except KeyError:
        raise Missing(f"There is no group {quoted(name)}.", account=f"group:{name}") from None


def group_id(name: str) -> int:
    return int(name) if _is_number(name) else find_group(name).gr_gid


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and int(name) < 2**32 - 1
