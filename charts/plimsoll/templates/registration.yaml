{{- /*
The controller rolls out AgentConfigs by itself. The first release needed this object for that, and would take them back from
the nodes if it went before that controller does. So it stays where it is.
*/}}
{{- if and .Values.controller.enabled .Values.features.dynamicConfig }}
{{- $version := "config.katalyst.kubewharf.io/v1alpha1" }}
{{- if .Capabilities.APIVersions.Has (printf "%s/KatalystCustomConfig" $version) }}
{{- if or (include "plimsoll.hasTheFirstRelease" .) (lookup $version "KatalystCustomConfig" .Release.Namespace "plimsoll-agent") }}
apiVersion: {{ $version }}
kind: KatalystCustomConfig
# It gets no finalizer, since the controller that would remove one may go at the same moment.
metadata: {{- include "plimsoll.metadata" (list $ "agent" (dict "plimsoll.dev/released" "always") (include "plimsoll.neverPruned" . | fromYaml)) | nindent 2 }}
spec:
  targetType: {group: config.plimsoll.dev, version: v1alpha1, resource: agentconfigs}
  nodeLabelSelectorAllowedKeyList: {{- toYaml .Values.dynamicConfig.selectorKeys | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
