- hosts: localhost
  gather_facts: false
  vars:
    consul: &consul
      host: 127.0.0.1
      port: "{{ consul_port }}"
      token: "{{ consul_token }}"
      state: "{{ wanted }}"
  module_defaults:
    group/community.general.consul: *consul
    community.general.consul_kv: *consul
  tasks:
    - community.general.consul_policy:
        name: "{{ item.name }}"
        description: Edition {{ edition }}
        rules: "{{ item.rules }}"
      loop:
        - { name: mail-keys, rules: 'key_prefix "mail/" { policy = "read" }' }
        - { name: mail-agents, rules: 'agent_prefix "" { policy = "read" }' }

    - community.general.consul_role:
        name: mail
        description: Edition {{ edition }}
        service_identities: [{ service_name: mail }]

    - community.general.consul_token:
        accessor_id: 6a1253d2-1785-24fd-91c2-f8e78c745511
        description: Edition {{ edition }}
        local: false
        policies: [{ name: mail-keys }, { name: mail-agents }]
        roles: [{ name: mail }]
      register: made

    - ansible.builtin.copy:
        content: "{{ made.token.SecretID }}"
        dest: "{{ secret_file }}"
      when: wanted == "present"

    - community.general.consul_kv:
        key: mail/edition
        value: "{{ edition }}"

    - community.general.consul_agent_service:
        name: mail
        address: 192.0.2.25
        service_port: "{{ 24 + edition | int }}"
        tags: [smtp]
        meta: { team: post }

    # These two report a change on every run, with Consul too.
    - when: edition == "1" and once is defined
      block:
        - community.general.consul_agent_check:
            id: mail-queue
            name: Queue
            ttl: 10m
            service_id: mail

        - community.general.consul_session:
            name: mail
            ttl: 600
