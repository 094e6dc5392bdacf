"""Consul's ACL calls, under /v1/acl/."""
