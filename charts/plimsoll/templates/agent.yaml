{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $copiesSettings := ne (toString $agent.copyKubeletSettings) "false" }}
{{- $hidden := concat ($agent.hiddenKubeletFiles | default list) (eq (toString .Values.platform) "openshift" | ternary (list "config.json") list) | uniq }}
{{- $files := list }}
{{- range .Values.dynamicConfig.kinds }}
{{- if and .file $.Values.features.dynamicConfig }}
{{- $files = append $files (printf "%s.%s.%s" .resource .version .group) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "plimsoll.metadata" (list $ "agent" $agent.annotations) | nindent 2 }}
spec:
  revisionHistoryLimit: {{ dig "revisionHistoryLimit" 10 $agent | int }}
  selector:
    matchLabels: {{- include "plimsoll.selector" (list $ "agent") | nindent 6 }}
  updateStrategy:
    {{- with $agent.updateStrategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    # A surge would need room on a node that is held up, and two agents would share one checkpoint.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
    {{- end }}
  template:
    metadata: {{- include "plimsoll.podMetadata" (list $ "agent" $agent) | nindent 6 }}
    spec:
      serviceAccountName: plimsoll-agent
      priorityClassName: {{ $agent.priorityClassName | quote }}
      tolerations: {{- toYaml $agent.tolerations | nindent 8 }}
      affinity: {{- include "plimsoll.agentAffinity" $ | nindent 8 }}
      {{- include "plimsoll.pod" (list $ $agent) | nindent 6 }}
      {{- if or $copiesSettings $agent.extraInitContainers }}
      initContainers:
        {{- include "plimsoll.items" $agent.extraInitContainers | indent 8 }}
      {{- end }}
      {{- if $copiesSettings }}
        # Each distribution keeps the kubelet's settings elsewhere, and a mount of a path that a node lacks can fail.
        # So this sees the whole host for a moment, and the agent gets only what it copies.
        - name: copy-kubelet-settings
          {{- include "plimsoll.container" (list $ "agent") | nindent 10 }}
          args: [copy-kubelet-settings, /copy/kubelet.json, --host-root=/host, --kubelet-root=/kubelet]
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: kubelet, mountPath: /kubelet, readOnly: true}
            - {name: copy, mountPath: /copy}
      {{- end }}
      containers:
        - name: plimsoll
          {{- include "plimsoll.container" (list $ "agent") | nindent 10 }}
          args:
            - agent
            - --host-root=/host
            - --proc-root=/proc
            - {{ printf "--listen=%s" (include "plimsoll.address" (list $ $agent.port)) | quote }}
            - --topology={{ .Values.features.topology }}
            - --report={{ .Values.features.report }}
            - --dynamic-config={{ .Values.features.dynamicConfig }}
            - --estimator={{ $agent.estimator }}
            {{- with $agent.kubeletConfigUri }}
            - {{ printf "--kubelet-config-uri=%s" . | quote }}
            {{- end }}
            {{- if $copiesSettings }}
            - --kubelet-settings-copy=/copy/kubelet.json
            {{- end }}
            {{- with $files }}
            - --config-files={{ join "," . }}
            {{- end }}
            {{- include "plimsoll.furtherArgs" (list $ $agent) | indent 12 }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if not (contains "\"NODE_ADDRESS\"" (toJson $agent.extraEnv)) }}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- end }}
          {{- include "plimsoll.furtherEnv" (list $ $agent) | indent 10 }}
          ports:
            - {name: http, containerPort: {{ $agent.port }}}
          {{- include "plimsoll.probes" $ | trim | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # The folder and not the socket, which a kubelet replaces. Propagation lets go of volumes that pods unmount.
            - {name: kubelet, mountPath: /host/var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # Hides other pods' volumes and secrets.
            - {name: nothing, mountPath: /host/var/lib/kubelet/pods, readOnly: true}
            - {name: nothing, mountPath: /host/var/lib/kubelet/plugins, readOnly: true}
            # Hides the kubelet's private keys.
            - {name: no-keys, mountPath: /host/var/lib/kubelet/pki, readOnly: true}
            {{- range $hidden }}
            - {name: no-file, mountPath: {{ printf "/host/var/lib/kubelet/%s" . | quote }}, readOnly: true}
            {{- end }}
            - {name: plugins, mountPath: /host/var/lib/katalyst/plugin-socks, readOnly: true}
            - {name: state, mountPath: /host/var/lib/plimsoll}
            {{- if $copiesSettings }}
            - {name: copy, mountPath: /copy, readOnly: true}
            {{- end }}
            {{- include "plimsoll.items" $agent.extraVolumeMounts | indent 12 }}
        {{- include "plimsoll.items" $agent.extraContainers | indent 8 }}
      volumes:
        {{- if $copiesSettings }}
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: copy, emptyDir: {}}
        {{- end }}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ quote $agent.kubeletDir }}, type: Directory}}
        - {name: nothing, emptyDir: {}}
        # An empty directory. Making it makes `pki` too, which some nodes lack and a read-only mount cannot add.
        - {name: no-keys, hostPath: {path: {{ printf "%s/pki/.empty" (trimSuffix "/" $agent.kubeletDir) | quote }}, type: DirectoryOrCreate}}
        {{- if $hidden }}
        - {name: no-file, hostPath: {path: /dev/null, type: CharDevice}}
        {{- end }}
        - {name: plugins, hostPath: {path: {{ quote $agent.pluginDir }}, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}}
        {{- include "plimsoll.items" $agent.extraVolumes | indent 8 }}
{{- end }}
