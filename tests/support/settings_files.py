"""A file of settings with every section, and the secrets that it refers to."""

SECRETS = {
    "TRIMTAB_APPLY_ALERT_ROUTES_HOOK_WEBHOOK_URL": "https://hooks.invalid/hidden-url",
    "TRIMTAB_APPLY_ALERT_ROUTES_HOOK_WEBHOOK_SECRET": "whsec_hidden" + "A" * 38,
    "TRIMTAB_APPLY_ALERT_ROUTES_PAGER_WEBHOOK_URL": "https://pager.invalid/hidden-url",
    "TRIMTAB_APPLY_ALERT_ROUTES_PAGER_ROUTING_KEY": "hidden-routing-key",
    "TRIMTAB_APPLY_CONSUL_CLUSTERS_DC1_TOKEN": "hidden-token",
    "TRIMTAB_APPLY_OPENSTACK_CLOUDS_EAST_APPLICATION_CREDENTIAL_SECRET": "hidden-credential",
    "TRIMTAB_APPLY_OPENSTACK_BOOT_CREDENTIALS_EAST_APPLICATION_CREDENTIAL_SECRET": "hidden-boot-credential",
    "TRIMTAB_APPLY_PUPPET_CLASSES_HOST_DB_1_CLASSES_MYSQL_SERVER_ROOT_PASSWORD": "hidden-password",
}
EVERYTHING = """\
policies:
  - name: web
    description: Für das Web
    rules: |
      service "web" {
        policy = "write"
      }
tenants:
  - {name: acme, max_vcpus: 8, networks: [default]}
alert_routes:
  - name: hook
    environments: [prod]
    webhook_url: $TRIMTAB_APPLY_ALERT_ROUTES_HOOK_WEBHOOK_URL
    webhook_secret: ${TRIMTAB_APPLY_ALERT_ROUTES_HOOK_WEBHOOK_SECRET}
  - name: pager
    labels: {tier: front}
    webhook_format: pagerduty
    webhook_url: $TRIMTAB_APPLY_ALERT_ROUTES_PAGER_WEBHOOK_URL
    routing_key: $TRIMTAB_APPLY_ALERT_ROUTES_PAGER_ROUTING_KEY
  - {name: mail, recipients: [ops@example.org], repeat_seconds: 600}
environments:
  - name: prod
    on_drift: correct
    variables: {port: 8080, version: "1.10", proxy: null}
rules:
  - {position: 10, environment: prod, labels: {tier: front}}
  - {position: 10, environment: prod, name: web-*}
scheduler: {strategy: pack, cpu_ratio: 2}
consul_clusters:
  - name: dc1
    url: http://consul.invalid:8500/
    token: $TRIMTAB_APPLY_CONSUL_CLUSTERS_DC1_TOKEN
puppet_classes:
  - {environment: prod, classes: [ntp], parameters: {site: north}}
  - host: db-1
    classes:
      mysql::server:
        root_password: $TRIMTAB_APPLY_PUPPET_CLASSES_HOST_DB_1_CLASSES_MYSQL_SERVER_ROOT_PASSWORD
openstack_clouds:
  - name: east
    auth_url: http://keystone.invalid/v3
    application_credential_id: 0123
    application_credential_secret: $TRIMTAB_APPLY_OPENSTACK_CLOUDS_EAST_APPLICATION_CREDENTIAL_SECRET
openstack_boot_credentials:
  - cloud: east
    application_credential_id: boot
    application_credential_secret: $TRIMTAB_APPLY_OPENSTACK_BOOT_CREDENTIALS_EAST_APPLICATION_CREDENTIAL_SECRET
    image: 00000000-0000-0000-0000-000000000008
    flavor: 1
acl_roles:
  - {name: web, policies: [web], service_identities: [web, "db:dc1"], node_identities: ["web-1:dc1"]}
"""
