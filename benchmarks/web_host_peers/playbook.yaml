# examples/web for one host. Ansible has no catalog of services, so nginx.conf is a copy of the rendered one.
- hosts: localhost
  gather_facts: false
  vars: {greeting: Hello, ports: [8001, 8002], ansible_python_interpreter: /usr/bin/python3, ansible_pipelining: true}
  tasks:
    - apt: {name: [python3, nginx]}
    - group: {name: app, system: true}
    - user: {name: app, system: true, group: app, create_home: false}
    - file: {path: /opt/app, state: directory, mode: "0755"}
    - copy: {dest: /opt/app/server.py, src: server.py, mode: "0644"}
      notify: restart the app
    - copy: {dest: /etc/app.env, content: "GREETING={{ greeting | tojson }}\n", group: app, mode: "0640"}
      notify: restart the app
    - copy: {dest: /etc/systemd/system/app@.service, src: app@.service, mode: "0644"}
      notify: restart the app
    - systemd_service: {name: "app@{{ item }}", state: started, enabled: true}
      loop: "{{ ports }}"
    - copy: {dest: /etc/nginx/nginx.conf, src: nginx.conf, mode: "0644", validate: nginx -t -c %s}
      notify: reload nginx
    - systemd_service: {name: nginx, state: started, enabled: true}
  handlers:
    - name: restart the app
      systemd_service: {name: "app@{{ item }}", state: restarted, daemon_reload: true}
      loop: "{{ ports }}"
    - name: reload nginx
      systemd_service: {name: nginx, state: reloaded}
