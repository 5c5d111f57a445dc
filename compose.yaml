# Two replicas on one PostgreSQL. docs/server.md says how to start it.
name: kilolock

x-replica: &replica
  build: .
  restart: unless-stopped
  # The server finishes the requests under way for up to 60 seconds.
  stop_grace_period: 70s
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    KL_DATABASE_URL: postgresql://kilolock@postgres/kilolock
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a random password}
    KL_ADMIN_TOKEN: ${KL_ADMIN_TOKEN:?set it to a long random token}
    KL_ENCRYPTION_KEY: ${KL_ENCRYPTION_KEY:?make one with kl server new-key}

services:
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8080:8080"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8081:8080"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: kilolock
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a random password}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the image's set-up server answers on the socket before the real one runs.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "kilolock"]
      interval: 2s
      retries: 30

volumes:
  postgres:
