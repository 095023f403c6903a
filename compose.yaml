# All of it on one machine, to try out. See docs/deployment.md.
name: agency

x-agency: &agency
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 45s # longer than --drain
  env_file:
    - path: .env # the models' keys
      required: false
  environment:
    AGENCY_STORE: postgresql://agency@postgres/agency
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    AGENCY_TEMPORAL: temporal:7233
    AGENCY_TOKEN: ${AGENCY_TOKEN:?set AGENCY_TOKEN in .env}
  volumes:
    - ${AGENCY_FOLDER:?set AGENCY_FOLDER in .env, such as ./my-agency}:/agency:ro
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

services:
  server:
    <<: *agency
    command: [serve, /agency, --host, 0.0.0.0]
    ports: ["127.0.0.1:8750:8750"]

  worker:
    <<: *agency
    command: [worker, /agency]
    deploy: {replicas: 2}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: agency
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agency]
      interval: 3s
      retries: 30

  # Temporal's development server: one process, with no authentication.
  temporal:
    image: temporalio/temporal:1.7.2
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 3s
      retries: 30

volumes:
  postgres:
  temporal:
