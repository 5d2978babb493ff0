# Four pods share the slides. Each ends when every slide has an outcome.
apiVersion: batch/v1
kind: Job
metadata:
  name: pathseg
spec:
  parallelism: 4
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # An evicted pod is replaced, and its slide goes on where it stopped.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A failed slide or a wrong setting would fail again.
      - action: FailJob
        onExitCodes:
          operator: In
          values: [1, 2]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pathseg
          image: pathseg
          imagePullPolicy: IfNotPresent
          args: [segment, /in, --export, ome-tiff]
          resources:
            limits:
              cpu: "2"
              memory: 3Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: slides, mountPath: /in, readOnly: true }
            - { name: results, mountPath: /out }
      volumes:
        - name: slides
          persistentVolumeClaim: { claimName: slides, readOnly: true }
        - name: results
          persistentVolumeClaim: { claimName: results } # ReadWriteMany, with file locks
