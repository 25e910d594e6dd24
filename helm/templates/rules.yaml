{{- if not .Values.rulesConfigMap.name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stallhorn.rulesConfigMap" . }}
  labels: {{- include "stallhorn.labels" (list . "server") | nindent 4 }}
data: {{- dict .Values.rulesConfigMap.key .Values.rules | toYaml | nindent 2 }}
{{ end }}
