import configparser
import json

from tests.support.nova.rig.plan import PROJECTS, REGION


def write_config(plan):
    """Each service's settings and its empty policy overrides, and a clouds.yaml for clients."""
    for name, sections in _settings(plan).items():
        policy = plan.folder / f"{name}-policy.yaml"
        policy.write_text("{}\n")
        conf = configparser.ConfigParser(interpolation=None)
        conf.read_dict(sections)
        conf.read_dict({"DEFAULT": {"log_file": plan.folder / f"{name}.log"}, "oslo_policy": {"policy_file": policy}})
        conf.read_dict(plan.nova_conf if name == "nova" else {})
        with (plan.folder / f"{name}.conf").open("w") as file:
            conf.write(file)
    users = {"rig": ("admin", "admin"), "rig-reader": ("reader", "admin"), "rig-system-reader": ("reader", None)}
    users |= {f"rig-{project}": (project, project) for project in PROJECTS}
    clouds = {name: {"auth": plan.login(*who), "region_name": REGION} for name, who in users.items()}
    (plan.folder / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))


def _settings(plan):
    def database(name):
        return {"connection": f"sqlite:///{plan.folder}/{name}.db", "sqlite_synchronous": False}

    service = {"auth_type": "password", **plan.login("service", "service")}
    tokens = {**service, "www_authenticate_uri": plan.url("identity"), "interface": "public"}
    keys = {"key_repository": plan.folder / "keys"}
    return {
        "keystone": {
            "database": database("keystone"),
            "cache": {"enabled": True, "backend": "dogpile.cache.memory_pickle"},  # in place of memcached
            "identity": {"password_hash_rounds": 4},
            "fernet_tokens": keys,
            "fernet_receipts": keys,
            "credential": keys,
        },
        "placement": {
            "placement_database": {**database("placement"), "sync_on_startup": True},
            "keystone_authtoken": {**tokens, "service_type": "placement"},
        },
        "nova": {
            "DEFAULT": {
                "host": "controller",
                "my_ip": "127.0.0.1",
                "state_path": plan.folder,
                "transport_url": "fake:/",
                "compute_driver": "fake.FakeDriver",
                "periodic_enable": False,
                "report_interval": 20,
            },
            "database": database("cell1"),
            "api_database": database("api"),
            "oslo_concurrency": {"lock_path": plan.folder},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "keystone_authtoken": {**tokens, "service_type": "compute"},
            "placement": service,
            "neutron": service,
        },
    }
