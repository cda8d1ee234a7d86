# The operator starts the cluster and the driver, and deletes the cluster when the driver ends.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dcv  # the operator names the scheduler's service after it: dcv-scheduler
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes:
        - &certificates
          name: certificates
          secret: {secretName: dcv-certificates, defaultMode: 0440}
        - name: driver
          configMap: {name: dcv-driver}
      initContainers:
        - name: wait-for-scheduler
          image: &image registry.example.com/dcv:1
          command: &driver [/opt/dcv/node.sh, driver, /certificates, "tls://dcv-scheduler:8786"]
          args:
            - python
            - -c
            - import distributed; distributed.Client("tls://dcv-scheduler:8786", timeout=900).close()
          volumeMounts:
            - &mount {name: certificates, mountPath: /certificates, readOnly: true}
      containers:
        - name: driver
          image: *image
          command: *driver
          args: [python, /driver/driver.py]  # to submit runs and collect them later: [sleep, infinity]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: [*mount, {name: driver, mountPath: /driver}]

  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: [*certificates]
          containers:
            - name: scheduler
              image: *image
              command: [/opt/dcv/node.sh, scheduler, /certificates, "tls://$(POD_IP):8786"]
              env:
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              resources:  # twice dcv.scheduler-memory, for submitted runs, and 1 GiB more
                requests: {cpu: "1", memory: 5Gi}
              volumeMounts: [*mount]
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: dcv, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786}

      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: [*certificates]
          containers:
            - name: worker
              image: *image
              command: [/opt/dcv/node.sh, worker, /certificates, "tls://dcv-scheduler:8786"]
              args: [--nworkers, "1", --memory-limit, 2GiB, --name, $(DASK_WORKER_NAME)]
              # The kernel kills a whole container that runs out of memory. So it has room for the
              # worker and an isolated fit, each at --memory-limit, and for the processes around them.
              resources:
                requests: {cpu: "1", memory: 5Gi}
                limits: {memory: 5Gi}
              volumeMounts: [*mount]
