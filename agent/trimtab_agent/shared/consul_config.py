"""Finds the definitions in one of Consul's configuration files, which may hold its agent's own settings too."""

from typing import NamedTuple

from trimtab_agent.shared.documents import parse_json, parse_json_or_hcl
from trimtab_agent.shared.fields import Fields

PARSERS = {".json": parse_json, ".hcl": parse_json_or_hcl}
_OF_A_DEFINITION = ("name", "id", "port", "address", "tags", "meta", "weights", "token", "http", "tcp", "ttl", "args")
# Listed, so that a misspelt "service" is not passed over as one of them.
_AGENT_SETTINGS = """
    acl acl_agent_master_token acl_agent_token acl_datacenter acl_default_policy acl_down_policy
    acl_enable_key_list_policy acl_enforce_version_8 acl_master_token acl_replication_token acl_token acl_ttl addresses
    advertise_addr advertise_addr_ipv4 advertise_addr_ipv6 advertise_addr_wan advertise_addr_wan_ipv4
    advertise_addr_wan_ipv6 advertise_reconnect_timeout alt_domain audit auto_config auto_encrypt auto_reload_config
    autopilot bind_addr bootstrap bootstrap_expect ca_file ca_path cache cert_file check_output_max_size
    check_update_interval client_addr cloud config_entries connect data_dir datacenter default_intention_policy
    default_query_time disable_anonymous_signature disable_coordinates disable_host_node_id
    disable_http_unprintable_char_filter disable_keyring_file disable_kv_key_validation disable_remote_exec
    disable_update_check discard_check_output discovery_max_stale dns_config domain enable_acl_replication
    enable_agent_tls_for_checks enable_central_service_config enable_debug enable_local_script_checks
    enable_script_checks enable_syslog enable_xds_load_balancing encrypt encrypt_verify_incoming encrypt_verify_outgoing
    experiments gossip_lan gossip_wan http_config key_file leave_on_terminate license_path limits locality log_file
    log_json log_level log_rotate_bytes log_rotate_duration log_rotate_max_files max_query_time node_id node_meta
    node_name non_voting_server partition peering performance pid_file ports primary_datacenter primary_gateways
    primary_gateways_interval protocol raft_boltdb raft_logstore raft_prevote_disabled raft_protocol
    raft_snapshot_interval raft_snapshot_threshold raft_trailing_logs read_replica reconnect_timeout
    reconnect_timeout_wan recursors rejoin_after_leave reporting retry_interval retry_interval_wan retry_join
    retry_join_wan retry_max retry_max_wan rpc segment segments serf_lan serf_lan_allowed_cidrs serf_wan
    serf_wan_allowed_cidrs server server_name server_rejoin_age_max session_ttl_min skip_leave_on_interrupt
    snapshot_agent start_join start_join_wan syslog_facility tagged_addresses telemetry tls tls_cipher_suites
    tls_min_version tls_prefer_server_cipher_suites translate_wan_addrs ui ui_config ui_content_path ui_dir unix_sockets
    use_streaming_backend verify_incoming verify_incoming_https verify_incoming_rpc verify_outgoing
    verify_server_hostname watches xds
"""


class ConsulConfig(NamedTuple):
    services: list[Fields]
    checks: list[Fields]
    agent_settings: list[str]  # their names; Trimtab obeys none


def read_config(text: str, suffix: str) -> ConsulConfig | None:
    """None for a file that says nothing at all, which `services = []` does not."""
    if not text.strip() or not (table := PARSERS[suffix](text)).entries:
        return None
    document = Fields(table, is_typed=True)
    services = document.tables("service") + document.tables("services")
    checks = document.tables("check") + document.tables("checks")
    for key in filter(document.has, _OF_A_DEFINITION):
        raise document.error(key, 'is outside any definition; move it inside "service" or "check"')
    settings = list(filter(document.has, _AGENT_SETTINGS.split()))
    document.finish(ignored=settings)
    return ConsulConfig(services, checks, settings)
