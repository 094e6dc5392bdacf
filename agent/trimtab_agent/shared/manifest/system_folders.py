"""The directories that `purge` refuses, as no manifest declares all that they have to hold."""

from fnmatch import fnmatchcase

_WITH_ALL_BELOW = (
    "/boot /dev /proc /sys /bin /sbin /usr/bin /usr/sbin /lib/modules /usr/lib/modules /lib/systemd /usr/lib/systemd "
    "/run/systemd /var/lib/dpkg /var/lib/rpm /usr/lib/sysimage /lib/*-linux-gnu* /usr/lib/*-linux-gnu*"
)
_THEMSELVES = (
    "/ /home /home/* /root /media /mnt /opt /srv /tmp /run /snap /lib /lib32 /lib64 /libx32 "
    "/usr /usr/* /usr/local/lib /usr/local/share "
    "/var /var/backups /var/cache /var/lib /var/lock /var/log /var/mail /var/run /var/spool /var/tmp "
    "/etc /etc/alternatives /etc/apt /etc/default /etc/pam.d /etc/pki /etc/security /etc/ssh /etc/ssl /etc/ssl/certs "
    "/etc/sysconfig /etc/systemd /etc/systemd/system"
)


def is_system_folder(path: str) -> bool:
    names = path.split("/")
    return any(_fits(names, each) for each in _THEMSELVES.split()) or any(
        _fits(names[: each.count("/") + 1], each) for each in _WITH_ALL_BELOW.split()
    )


def _fits(names: list[str], pattern: str) -> bool:
    parts = pattern.split("/")
    return len(names) == len(parts) and all(map(fnmatchcase, names, parts))
