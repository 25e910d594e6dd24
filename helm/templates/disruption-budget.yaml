{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "stallhorn.name" . }}
  labels: {{- include "stallhorn.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: 1
  # While Redis is away no replica is ready, which must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stallhorn.selector" (list . "server") | nindent 6 }}
{{- end }}
