{{- define "plimsoll.registration" -}}
apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: KatalystCustomConfig
spec:
  targetType: {group: config.plimsoll.dev, version: v1alpha1, resource: agentconfigs}
  nodeLabelSelectorAllowedKeyList: {{- toYaml .Values.dynamicConfig.selectorKeys | nindent 4 }}
metadata: {{- include "plimsoll.metadata" (list $ "agent") | nindent 2 }}
{{- end }}

{{- if and .Values.controller.enabled .Values.features.dynamicConfig }}
{{ include "plimsoll.registration" $ }}
    app.kubernetes.io/managed-by: Helm
  annotations:
    # It gets no finalizer, since the controller that would remove one may go at the same moment.
    plimsoll.dev/released: always
{{- if not (.Capabilities.APIVersions.Has "config.katalyst.kubewharf.io/v1alpha1/KatalystCustomConfig") }}
    # Its CRD comes with this installation, so only a hook can make it. The first upgrade adopts it.
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ quote .Release.Name }}
    meta.helm.sh/release-namespace: {{ quote .Release.Namespace }}
{{- if .Values.releaseOnUninstall }}
---
{{ include "plimsoll.registration" $ }}
  # Helm leaves what a hook has made, unless another hook takes its place and goes.
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    plimsoll.dev/released: always
{{- end }}
{{- end }}
{{- end }}
