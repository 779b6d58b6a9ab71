# cp .env.example .env, set the password, then: docker compose up -d --build --scale worker=2
x-beatknn: &beatknn
  build: .
  init: true
  restart: unless-stopped
  env_file: .env
  # These override env_file, so each is only a default for a value that .env may give.
  environment:
    BEATKNN_DATABASE_URL: ${BEATKNN_DATABASE_URL:-postgresql://beatknn@postgres:5432/beatknn}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    BEATKNN_BROKER_URL: ${BEATKNN_BROKER_URL:-redis://redis:6379/0}
    BEATKNN_AUTH: ${BEATKNN_AUTH:-token}
    # Only this machine can reach the published port, and it comes through Docker's own networks.
    BEATKNN_TRUSTED_PROXIES: ${BEATKNN_TRUSTED_PROXIES:-127.0.0.1,172.16.0.0/12,192.168.0.0/16}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  api:
    <<: *beatknn
    command: [beatknn, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:${PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *beatknn
    command: [beatknn, worker]
    healthcheck:
      test: [CMD, beatknn, worker, --check]
      interval: 60s
      timeout: 30s
      start_period: 60s

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: beatknn
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, beatknn]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  postgres:
  redis:
