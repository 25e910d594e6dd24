{{- $name := include "stallhorn.name" . }}
{{- $labels := include "stallhorn.labels" (list . "server") }}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge (fromYaml $labels) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "stallhorn.selector" (list . "server") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge (fromYaml $labels) .Values.prometheusRule.labels | toYaml | nindent 4 }}
{{- /* The Prometheus Operator names a job after its Service. */}}
{{- $target := printf "job=%q, namespace=%q" $name .Release.Namespace }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace "job=\"stallhorn\"" $target | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (fromYaml $labels) .Values.grafanaDashboard.labels | toYaml | nindent 4 }}
data:
  stallhorn.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
