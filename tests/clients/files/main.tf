terraform {
  backend "consul" {
    path = "state/billing"
  }

  required_providers {
    consul = { source = "registry.terraform.io/hashicorp/consul" }
  }
}

variable "edition" {
  type = number
}

variable "old_consul" {
  description = "Consul 1.7.3 has no node identities, and refuses this provider's checks."
  type        = bool
}

data "consul_agent_config" "here" {}

resource "consul_acl_policy" "billing" {
  name        = "billing"
  description = "Edition ${var.edition}"
  rules       = <<-RULES
    key_prefix "billing/" { policy = "read" }
    operator = "read"
  RULES
}

resource "consul_acl_policy" "nodes" {
  name        = "billing-nodes"
  datacenters = [data.consul_agent_config.here.datacenter]
  rules       = jsonencode({ node_prefix = { "" = { policy = "read" } } })
}

resource "consul_acl_role" "billing" {
  name        = "billing"
  description = "Edition ${var.edition}"
  policies    = [consul_acl_policy.billing.id]

  service_identities {
    service_name = "billing"
  }
}

resource "consul_acl_token" "billing" {
  description = "Edition ${var.edition}"
  policies    = [consul_acl_policy.nodes.name]
  roles       = [consul_acl_role.billing.name]

  dynamic "node_identities" {
    for_each = var.old_consul ? [] : ["ledger"]
    content {
      node_name  = node_identities.value
      datacenter = data.consul_agent_config.here.datacenter
    }
  }
}

resource "consul_acl_token" "bare" {
  local = true

  lifecycle {
    ignore_changes = [policies]
  }
}

resource "consul_acl_token_policy_attachment" "bare" {
  token_id = consul_acl_token.bare.id
  policy   = consul_acl_policy.billing.name
}

data "consul_acl_token_secret_id" "billing" {
  accessor_id = consul_acl_token.billing.id
}

resource "consul_keys" "billing" {
  key {
    path   = "billing/edition"
    value  = var.edition
    flags  = 7
    delete = true
  }
}

resource "consul_key_prefix" "rates" {
  path_prefix = "billing/rates/"
  subkeys     = { eur = "1", "old/dem" = "0.5", empty = "" }
}

resource "consul_node" "ledger" {
  name    = "ledger"
  address = "192.0.2.10"
  meta    = { external-node = "true" }
}

resource "consul_service" "ledger" {
  name = "ledger"
  node = consul_node.ledger.name
  port = 5430 + var.edition
  tags = ["sql"]
  meta = { team = "billing" }

  dynamic "check" {
    for_each = var.old_consul ? [] : ["ledger-http"]
    content {
      check_id = check.value
      name     = "Answers"
      status   = "passing"
      http     = "http://192.0.2.10/health"
      interval = "5s"
      timeout  = "1s"

      header {
        name  = "Accept"
        value = ["text/plain"]
      }
    }
  }
}

output "secret" {
  value     = data.consul_acl_token_secret_id.billing.secret_id
  sensitive = true
}
