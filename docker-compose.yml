# FLOWER_BASIC_AUTH=user:password docker compose up --build --scale worker=3
name: onward

x-environment: &environment
  ONWARD_APP: workers.app:app
  ONWARD_REDIS_URL: redis://redis:6379/0
  ONWARD_EXAMPLE_DIR: /data

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-onward: &onward
  <<: *service
  build: .
  init: true
  environment: *environment
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *onward
  volumes:
    - example-files:/data
  # A worker drains for up to 25 s, and then needs time to hand back what is unfinished.
  stop_grace_period: 35s
  healthcheck:
    test: [CMD, onward, health]
    interval: 15s
    timeout: 10s
    retries: 3
    start_period: 20s

services:
  # It has no password, so it publishes no port. Submit with: docker compose exec worker onward submit ...
  redis:
    <<: *service
    image: redis:8-alpine
    user: redis
    command: [redis-server, /etc/redis/redis.conf]
    volumes:
      - ./config/redis.conf:/etc/redis/redis.conf:ro
      - redis-data:/data
    healthcheck:
      # redis-cli also exits with 0 on an error reply, such as the one while the data is loading.
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 3s
      retries: 5
      start_period: 60s

  worker:
    <<: *worker
    command: [onward, worker, -Q, default]

  fallback-worker:
    <<: *worker
    command: [onward, worker, -Q, fallback]

  compensation-worker:
    <<: *worker
    command: [onward, worker, -Q, compensation]

  flower:
    <<: *onward
    command: [onward, flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: ${FLOWER_BASIC_AUTH:?set it to user:password, the login for Flower}
    ports:
      - 127.0.0.1:5555:5555

volumes:
  example-files:
  redis-data:
