# docs/installing.md has the commands. The web process speaks TLS with Trimtab's own CA.
name: trimtab

x-trimtab: &trimtab
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  env_file: .env
  environment: # these win over .env
    TRIMTAB_DATA: /var/lib/trimtab
    TRIMTAB_PUBLIC_URL: ${TRIMTAB_PUBLIC_URL:?such as https://trimtab.example.org:8000}
    TRIMTAB_DATABASE_URL: postgresql://trimtab:${POSTGRES_PASSWORD:?of letters and digits}@postgres/trimtab
    TRIMTAB_BROKER_URL: redis://redis:6379/0
  volumes: ["data:/var/lib/trimtab"]

services:
  web:
    <<: *trimtab
    command: [web, --bind, "0.0.0.0:8000", --workers, "${WORKERS:-1}"]
    ports: ["8000:8000"]
    ulimits: {nofile: 131072}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
    healthcheck: # .env may turn TLS off, or name a certificate that is not for localhost
      test:
        - CMD
        - python
        - -c
        - >-
          import os, ssl, urllib.request as u;
          scheme = 'http' if os.environ.get('TRIMTAB_TLS') == 'off' else 'https';
          u.urlopen(scheme + '://localhost:8000/healthz', context=ssl._create_unverified_context())
      interval: 5s
      start_period: 2m
  worker:
    <<: *trimtab
    command: [worker]
    depends_on:
      web: {condition: service_healthy}
  beat:
    <<: *trimtab
    command: [beat]
    depends_on:
      web: {condition: service_healthy}
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: trimtab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, trimtab]
      interval: 2s
      start_period: 1m
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""] # a message is only a nudge, so none needs keeping

volumes:
  data:
  postgres:
