# No port is published: the driver is a container too.
name: dcv

x-member: &member
  image: dcv:local
  pull_policy: never  # dcv is on no registry, so an image found there would be a stranger's
  init: true
  volumes: ["certificates:/certificates:ro"]
  depends_on:
    certificates: {condition: service_completed_successfully}

services:
  certificates:
    <<: *member
    command: [sh, -c, "test -e /certificates/tls.key || /opt/dcv/make-certificates.sh /certificates"]
    volumes: ["certificates:/certificates"]
    depends_on: {}

  scheduler:
    <<: *member
    command: [/opt/dcv/node.sh, scheduler, /certificates, "tls://scheduler:8786"]
    restart: unless-stopped

  worker:
    <<: *member
    command: [/opt/dcv/node.sh, worker, /certificates, "tls://scheduler:8786"]
    restart: unless-stopped  # a worker ends when it loses the scheduler

  driver:
    <<: *member
    profiles: [driver]  # started by `run`, not by `up`
    entrypoint: [/opt/dcv/node.sh, driver, /certificates, "tls://scheduler:8786"]
    command: [python, /opt/dcv/example.py]
    depends_on: [scheduler, worker]

volumes:
  certificates:
