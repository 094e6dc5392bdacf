"""Who may call each route. Everyone else must be refused.

A line gives methods, then paths, in which * is one argument and (a|b) a choice. A list's bulk action counts as a
method. `member` belongs to the specimens' tenant and `deployer` may deploy to their environment; `rival` and
`other-deployer` are their like elsewhere.
"""

ADMIN = {"admin"}
OPERATOR = {"operator", *ADMIN}
VIEWER = {"viewer", *OPERATOR}
MEMBERS = {"member", "rival"}
DEPLOYERS = {"deployer", "other-deployer"}
OTHER_TOKENS = {"planner", "other-planner", "reports", "enc", "acl-reader", "acl-writer"}
OTHER_TOKENS |= {"weigher", "other-weigher"}
ANYONE = VIEWER | MEMBERS | DEPLOYERS | OTHER_TOKENS | {"anonymous"}
NOT_TOKENS = {"agent", "join-token", "deleted-admin"}  # their secrets open nothing here

RULES = [
    (ANYONE, "GET /healthz /healthz/full /api/v1/schema/"),
    (ANYONE, "GET,POST,PUT /login/ /password/reset/"),
    (ANYONE, "POST /logout/"),
    (set(), "GET,POST,PUT /password/set/"),  # only a mailed link opens it
    # The console
    (VIEWER | MEMBERS, "GET / /api/docs/ /manual/ /manual/* /(tenants|images|instances)/"),
    (VIEWER | MEMBERS, "GET,POST,PUT /password/"),
    (VIEWER | {"member"}, "GET /instances/*/"),
    (VIEWER | MEMBERS, "GET,POST /instances/new/"),  # for a viewer, only its dry run
    (OPERATOR | MEMBERS, "GET /images/new/"),
    (VIEWER, "GET /(findings|deliveries|hosts|services|environments|rollouts|runs|hypervisors|consul/clusters)/(*/)?"),
    (VIEWER, "GET /(search|silences|alert-routes|agents|rulings|check-changes|rules|configured-hosts|facts|puppet)/"),
    (VIEWER, "GET /puppet/unreadable-reports/"),
    (VIEWER, "GET /(keys|locks|sessions)/ /(keys|key-folders)/*/ /api/v1/(keys|sessions)/(*/)?"),
    (ADMIN, "GET,POST /keys/(new|*/edit)/ /api/v1/keys/*/value/ /api/v1/consul/copies/"),
    (ADMIN, "POST,PATCH,DELETE /api/v1/(keys|key-folders)/(*/)?"),
    (OPERATOR, "DELETE /api/v1/sessions/*/"),
    (VIEWER, "GET /(api/v1/)?external-nodes/(*/)?"),
    (OPERATOR, "Remove,DELETE /external-nodes/ /api/v1/external-nodes/*/"),
    (VIEWER, "GET /(api/v1/)?(hosts|services)/*/timeline/"),
    (VIEWER, "GET /system/ /api/v1/(status|system)/ /metrics"),
    (VIEWER, "GET /openstack/clouds/(*/)? /api/v1/openstack/(clouds|clouds/*|hypervisors)/"),
    (ADMIN, "GET,POST /openstack/(new|clouds/*/edit)/"),
    (ADMIN, "POST,PATCH,DELETE /api/v1/openstack/clouds/(*/)?"),
    (ADMIN, "GET,POST,PATCH,DELETE /openstack/boot-credentials/(new|*)/ /api/v1/openstack/boot-credentials/(*/)?"),
    (VIEWER, "GET /api/v1/openstack/test-boots/(*/)?"),
    (OPERATOR, "POST /api/v1/openstack/clouds/*/compute-hosts/*/test-boot/"),
    (ADMIN, "POST /api/v1/openstack/test-boots/*/give-up/"),
    (VIEWER | {"weigher"}, "GET /api/v1/openstack/verdicts/*/"),
    (OPERATOR, "GET /audit/"),
    (OPERATOR, "GET,POST /findings/*/mute/ /silences/(new|*)/"),
    (ADMIN, "GET /(users|policies|acl-roles|tokens|join-tokens|puppet/classes)/"),
    (ADMIN, "GET,POST /(tenants|users|policies|tokens|alert-routes|rules|puppet/classes)/(new|*)/ /tokens/*/delete/"),
    (ADMIN, "GET,POST /acl-roles/(new|*)/"),
    (ADMIN, "GET,POST /(hosts|environments|consul/clusters)/*/edit/ /(join-tokens|consul)/new/ /new-environment/"),
    (ADMIN, "GET,POST /rollouts/*/promote/ /scheduler-settings/ /consul/clusters/*/test/"),
    (OPERATOR | MEMBERS, "Start,Stop,Force-stop,Delete /instances/"),
    (OPERATOR, "Revoke,Retire,Approve,Evict,Lift,Acknowledge,Mute-for-an-hour /(hosts|services|rulings|findings)/"),
    (OPERATOR, "Probe,Maintenance,End-maintenance,Run-now,Pause,Unpause /(hypervisors|configured-hosts|environments)/"),
    (OPERATOR, "Maintenance,End-maintenance /hosts/"),
    (OPERATOR, "Cordon,Uncordon /hypervisors/"),
    (OPERATOR, "GET,POST,DELETE (/api/v1)?/hosts/*/maintenance/"),
    (OPERATOR, "Delete,Dismiss /(images|silences|puppet/unreadable-reports)/"),
    (ADMIN, "Delete,Revoke /(users|join-tokens|alert-routes|environments|rules|puppet/classes)/"),
    # The REST API
    (VIEWER | MEMBERS, "GET /api/v1/(tenants|images|instances)/"),
    (VIEWER | {"member"}, "GET /api/v1/(tenants|images|instances)/*/ /api/v1/(tenants/*/usage|instances/*/decisions)/"),
    (OPERATOR | MEMBERS, "POST /api/v1/(images|instances)/"),
    (VIEWER, "POST /api/v1/instances/dry-run/"),
    (OPERATOR | {"member"}, "DELETE /api/v1/(images|instances)/*/"),
    (OPERATOR | {"member"}, "GET,POST /api/v1/instances/*/(console|force-stop|reboot|start|stop)/"),
    (VIEWER, "GET /api/v1/(findings|silences|alert-routes|deliveries|hosts|agents|services|rulings|rules|runs)/(*/)?"),
    (VIEWER, "GET /api/v1/(check-changes|hypervisors|consul/clusters|puppet/unreadable-reports)/(*/)?"),
    (VIEWER, "GET /api/v1/(facts|drift|scheduler-settings|consul/nodes|puppet/nodes|restores)/"),
    (VIEWER, "GET /api/v1/(findings/*/events|hosts/*/configuration|hypervisors/*/evidence)/"),
    (VIEWER | DEPLOYERS, "GET /api/v1/(environments|rollouts|contenders)/"),
    (VIEWER | {"deployer"}, "GET /api/v1/(environments|rollouts|contenders)/*/ /api/v1/rollouts/*/verdict/"),
    (OPERATOR, "GET /api/v1/audit/(*/)? /api/v1/rollouts/*/diff/ /api/v1/puppet/unreadable-reports/*/body/"),
    (OPERATOR, "POST /api/v1/findings/*/(acknowledge|acknowledge-group|mute|unmute)/ /api/v1/alert-routes/*/test/"),
    (OPERATOR, "POST /api/v1/hosts/*/(retire|revoke|sync)/ /api/v1/services/*/(approve|evict)/"),
    (OPERATOR, "POST,DELETE /api/v1/hypervisors/*/(clear|maintenance|probe|strays/*)/ /api/v1/tenants/*/clear/"),
    (OPERATOR, "POST,PATCH,DELETE /api/v1/(silences|rulings|puppet/unreadable-reports)/(*/)?"),
    (OPERATOR, "POST /api/v1/restores/approve-zombies/"),
    (OPERATOR | {"deployer"}, "POST,DELETE /api/v1/(environments/*/(pause|run)|hosts/*/(pause|run))/"),
    (OPERATOR | {"deployer"}, "POST /api/v1/hosts/*/noop/"),
    (ADMIN | DEPLOYERS, "GET /api/v1/puppet/classes/"),
    (ADMIN | {"deployer"}, "POST /api/v1/(join-tokens|puppet/classes|contenders/*/approve|rollouts/*/resume)/"),
    (ADMIN | {"deployer"}, "POST /api/v1/environments/*/(promote|revisions|rollback)/"),
    (OPERATOR | {"deployer", "planner"}, "POST /api/v1/environments/*/plan/"),
    (VIEWER | {"deployer"}, "GET /api/v1/environments/*/secrets/(*/)?"),
    (ADMIN | {"deployer"}, "PUT,DELETE /api/v1/environments/*/secrets/*/"),
    (ADMIN, "GET,POST /environments/*/secret/"),
    (ADMIN | {"deployer"}, "PATCH /api/v1/(hosts|environments)/*/"),
    (ADMIN | {"deployer"}, "GET,PATCH,DELETE /api/v1/puppet/classes/*/"),
    (ADMIN | {"deployer"}, "DELETE /api/v1/join-tokens/*/ /api/v1/hosts/*/noop/"),
    (ADMIN, "GET,POST,PATCH,DELETE /api/v1/(users|policies|acl-roles|tokens)/(*/)? /api/v1/users/*/unblock/"),
    (ADMIN, "POST /api/v1/(tokens|join-tokens)/*/hand-over/"),
    (ADMIN, "Take-over /(tokens|join-tokens)/"),
    (ADMIN, "POST,PATCH,DELETE /api/v1/(tenants|alert-routes|rules|consul/clusters)/(*/)? /api/v1/scheduler-settings/"),
    (ADMIN, "GET,PATCH /api/v1/join-tokens/(*/)?"),
    (ADMIN, "GET,POST /api/v1/settings/(apply/)?"),
    (ADMIN, "POST /api/v1/(environments|hypervisors/*/admit|consul/(clusters/*/)?test|restores/resume)/"),
    (ADMIN, "DELETE /api/v1/(environments|hypervisors)/*/"),
    (ADMIN | {"reports"}, "POST /api/v1/puppet/reports/?"),
    (ADMIN | {"enc"}, "GET,POST /api/v1/puppet/enc/*/(cache-uses/)?"),
    # Consul's ACL calls. The gateway's own routes are in tests/system/test_gateway_rules.py.
    (ANYONE, "GET /v1/acl/(token/self|replication)"),
    (set(), "PUT /v1/acl/bootstrap"),
    (ADMIN | {"acl-reader", "acl-writer"}, "GET /v1/acl/(policies|roles|tokens|((policy|role)(/name)?|token)/*)"),
    (ADMIN | {"acl-writer"}, "PUT,DELETE /v1/acl/(policy|role|token|((policy|role)(/name)?|token)/*|token/*/clone)"),
]

# Where a bad body would be refused first, and hide whether the caller would have been.
LATER = "2100-01-01T00:00:00Z"
BODIES = {
    "POST /api/v1/findings/*/mute/": {"until": LATER},
    "POST /api/v1/hosts/*/maintenance/": {"seconds": 60},
    "POST /api/v1/silences/": {"host": "web", "ends_at": LATER},
    "POST /api/v1/alert-routes/": {"name": "new", "recipients": ["ops@example.org"]},
    "PATCH /api/v1/hosts/*/": {"labels": {"tier": "front"}},
    "POST /api/v1/join-tokens/": {"environment": "prod"},
    "POST /api/v1/environments/": {"name": "new"},
    "POST /api/v1/environments/*/revisions/": {"files": {}},
    "POST /api/v1/environments/*/plan/": {"files": {}},
    "POST /api/v1/environments/*/promote/": {"revision": "0000000"},
    "POST /api/v1/rules/": {"environment": "prod", "name": "db-*"},
    "POST /api/v1/instances/": {"name": "new", "image": "debian", "vcpus": 1, "memory_mb": 512},
    "POST /api/v1/instances/dry-run/": {"name": "new", "image": "debian", "vcpus": 1, "memory_mb": 512},
    "POST /api/v1/consul/clusters/": {"name": "new", "url": "http://consul.invalid"},
    "POST /api/v1/openstack/clouds/": {
        "name": "new",
        "auth_url": "http://keystone.invalid",
        "application_credential_id": "1",
        "application_credential_secret": "new-secret",
    },
    "POST /api/v1/openstack/boot-credentials/": {
        "cloud": "spare",
        "application_credential_id": "1",
        "application_credential_secret": "new-secret",
        "image": "00000000-0000-0000-0000-000000000008",
        "flavor": "1",
    },
    "POST /api/v1/keys/": {"name": "new", "value": "s3cret-marker"},
    "POST /api/v1/consul/copies/": {"kind": "key", "datacenter": "dc1", "items": [{"id": "a", "thing": {"Key": "a"}}]},
    "POST /api/v1/puppet/classes/": {"environment": "spare"},
    "POST /api/v1/settings/apply/": {"text": "policies: [{name: new}]"},
    "PUT /v1/acl/policy": {"Name": "new"},
    "PUT /v1/acl/role": {"Name": "new"},
}
