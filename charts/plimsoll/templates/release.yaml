{{- if and .Values.controller.enabled .Values.releaseOnUninstall }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "plimsoll.metadata" (list $ "release") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    # A job that has failed stays, since its log names the over-full nodes.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "plimsoll.labels" (list $ "release") | nindent 8 }}
    spec:
      serviceAccountName: plimsoll-controller
      restartPolicy: Never
      # It requests nothing, so that it fits on a node that is held up.
      tolerations:
        {{- include "plimsoll.heldUpTolerations" $ | nindent 8 }}
        {{- range .Values.controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- include "plimsoll.pod" (list $ .Values.controller) | nindent 6 }}
      containers:
        - name: plimsoll
          {{- include "plimsoll.container" (list $ 65532) | nindent 10 }}
          args: [release]
          {{- with .Values.controller.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
