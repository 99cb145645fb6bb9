groups:
  - name: plimsoll
    rules:
      - alert: PlimsollNoLeader
        expr: absent(plimsoll_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Plimsoll controller leads, so no amount follows its config or its pods."
          description: "Read the log of the controller's pods."
      - alert: PlimsollAdmissionBroken
        expr: max(plimsoll_admission_working) == 0 and on () sum(plimsoll_overcommit_nodes{state="matched"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The admission step does not answer, so a kubelet that restarts can fail pods."
          description: "Run plimsoll doctor."
      - alert: PlimsollAdmissionBypassed
        expr: increase(plimsoll_admission_bypassed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A node status missed the admission step, and was repaired."
          description: "Check that the API server reaches the webhook."
      - alert: PlimsollGuardSilent
        expr: max(plimsoll_guard_answers) == 0 and on () max(plimsoll_overcommit_held_up_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The guard does not answer, so held-up nodes are tainted and closed to DaemonSets and preemption."
          description: "Run plimsoll doctor."
      - alert: PlimsollWatchDown
        expr: plimsoll_watch_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The controller cannot watch {{ $labels.resource }}."
          description: "Its log names the cause."
      - alert: PlimsollEstimateExpired
        expr: plimsoll_overcommit_nodes{state="estimate_expired"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Agents under the config {{ $labels.config }} are silent, so their nodes are back at a ratio of 1."
          description: "plimsoll status names the nodes."
      - alert: PlimsollNodesHeldUp
        expr: max(plimsoll_overcommit_held_up_nodes) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Nodes have been above their target for hours."
          description: "plimsoll status names them. Drain them, or move some pods."
      - alert: PlimsollNodeUnderPressure
        expr: plimsoll_estimate_stopped == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pressure keeps {{ $labels.resource }} on {{ $labels.node }} from growing."
          description: "plimsoll explain names the sign."
      - alert: PlimsollNodeOverloaded
        expr: plimsoll_relief_overloaded_since_timestamp_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is overloaded in {{ $labels.resource }} since {{ $value | humanizeTimestamp }}."
          description: >-
            Its largest pods are
            {{- range printf "sort_desc(plimsoll_relief_pod_usage{node=%q,resource=%q})" $labels.node $labels.resource | query }}
            {{ .Labels.name }} ({{ .Value | humanize }}){{ end }}.
            plimsoll explain says why it has not been relieved.
      - alert: PlimsollPoolOverloaded
        expr: >-
          plimsoll_overcommit_nodes{state="overloaded"} >= 2
          and plimsoll_overcommit_nodes{state="overloaded"} * 3 > ignoring (state) plimsoll_overcommit_nodes{state="matched"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Over a third of the nodes under the config {{ $labels.config }} are overloaded, so relief has slowed down."
          description: "Add nodes, or lower the ratio. plimsoll status names the nodes and their largest pods."
      - alert: PlimsollTopologyStale
        expr: time() - plimsoll_topology_current_timestamp_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The NUMA zones of {{ $labels.node }} are out of date."
          description: "The agent's /readyz names the cause."
      - alert: PlimsollConfigRefused
        expr: plimsoll_config_nodes{state="failed"} > 0 or plimsoll_config_targets{state="invalid"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Configuration of the kind {{ $labels.kind }} is invalid, or nodes refuse it."
          description: "The target's conditions say why."
      - alert: PlimsollCertificateExpiring
        expr: 0 < plimsoll_webhook_certificate_expiry_timestamp_seconds < time() + 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The webhook's certificate expires within a week."
          description: "Check that the controller may update the Secret plimsoll-webhook."
