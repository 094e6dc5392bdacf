# Two instances of the app, on each host with the label app=true.
groups:
  - match: {labels: {app: "true"}}
    resources:
      - {type: package, name: python3}
      - {type: group, name: app, system: true}
      - {type: user, name: app, system: true, group: app}
      - {type: directory, path: /opt/app, mode: "0755"}
      - {type: file, path: /opt/app/server.py, source: server.py, mode: "0644"}
      - {type: file, path: /etc/app.env, template: app.env.j2, group: app, mode: "0640"}
      - {type: file, path: /etc/systemd/system/app@.service, source: app@.service, mode: "0644"}

      - &instance
        type: service
        name: app@8001
        state: running
        enabled: true
        requires: [package:python3, user:app]
        on_change: [/opt/app/server.py, /etc/app.env, /etc/systemd/system/app@.service]
      # It waits for the first, so that a bad release leaves this one serving.
      - {<<: *instance, name: app@8002, requires: app@8001}

      - type: catalog_service
        name: app
        id: app-8001
        port: 8001
        check: {http: "http://127.0.0.1:8001/", interval: 2s}
      - type: catalog_service
        name: app
        id: app-8002
        port: 8002
        check: {http: "http://127.0.0.1:8002/", interval: 2s}
