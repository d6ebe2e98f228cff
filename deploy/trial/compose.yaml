# A fleet on one machine, to try out: Temporal's development server, two workers and the index.
#
#   docker compose up --build --detach
#   docker compose run --rm coordinator
#
# Temporal's own pages are then at http://localhost:8233, and the store at http://localhost:8080.
name: nightwheel-trial

x-nightwheel: &nightwheel
  build:
    context: ../..
    dockerfile: deploy/trial/Dockerfile
  init: true
  environment:
    TEMPORAL_ADDRESS: temporal:7233
  volumes:
    - ./recipes:/site/recipes:ro
    - store:/store
  depends_on:
    temporal:
      condition: service_healthy

services:
  temporal:
    image: temporalio/temporal
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes:
      - temporal:/home/temporal
    ports:
      - 127.0.0.1:8233:8233
    healthcheck:
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]
      interval: 2s
      retries: 30

  worker:
    <<: *nightwheel
    command: [worker, --pool, trial, --slots, "1", --drain, 4m]
    restart: on-failure
    stop_grace_period: 5m
    deploy:
      replicas: 2

  index:
    <<: *nightwheel
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    ports:
      - 127.0.0.1:8080:8080

  coordinator:
    <<: *nightwheel
    command: [run]
    profiles: [night]

volumes:
  store:
  temporal:
