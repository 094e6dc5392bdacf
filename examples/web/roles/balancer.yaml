# nginx in front of the app's passing instances, on each host with the label balancer=true.
groups:
  - match: {labels: {balancer: "true"}}
    resources:
      - {type: package, name: nginx}
      - type: file
        path: /etc/nginx/nginx.conf
        template: nginx.conf.j2
        mode: "0644"
        validate: nginx -t -c %s
        requires: package:nginx
      - {type: service, name: nginx, state: running, enabled: true, on_change: /etc/nginx/nginx.conf, reload: true}
