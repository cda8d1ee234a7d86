# Dask's settings for every recipe. DASK_* environment variables override them.
distributed:
  comm:
    require-encryption: true
  scheduler:
    worker-ttl: null  # a healthy fit may hold the GIL, and so silence its worker, for hours
    http:
      routes: []  # HTTP has no authentication, so its servers get nothing to serve
  worker:
    http:
      routes: []
    profile:
      enabled: false  # it samples every thread, which slows a worker that has many
    daemon: false  # a fit may start processes of its own
    memory:  # every fit needs the data, so spilling frees nothing and a pause would never end
      target: false
      spill: false
      pause: false
  nanny:
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: null  # Dask's default slows small fits
