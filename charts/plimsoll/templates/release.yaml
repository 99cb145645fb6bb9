{{- /* Among manifests that are only rendered, this Job would run at once. */}}
{{- if and .Values.controller.enabled .Values.releaseOnUninstall (include "plimsoll.seesTheCluster" .) }}
apiVersion: batch/v1
kind: Job
# A job that has failed stays, since its log names the over-full nodes.
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
metadata: {{- include "plimsoll.metadata" (list $ "release" $hook) | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata: {{- include "plimsoll.podMetadata" (list $ "release" .Values.controller) | nindent 6 }}
    spec:
      serviceAccountName: plimsoll-controller
      restartPolicy: Never
      # It requests nothing, so that it fits on a node that is held up.
      tolerations: {{- include "plimsoll.controllerTolerations" $ | nindent 8 }}
      {{- include "plimsoll.pod" (list $ .Values.controller) | nindent 6 }}
      containers:
        - name: plimsoll
          {{- include "plimsoll.container" (list $ "controller") | nindent 10 }}
          args: [release]
          {{- with .Values.controller.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.controller.extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
