{{- if not .Values.tokens.existingSecret }}
{{ include "stallhorn.generatedSecret" (dict "root" . "component" "server" "name" (include "stallhorn.tokensSecret" .) "keys" (list "ingest-token" "admin-token")) }}
{{- end }}
{{- if and (include "stallhorn.bundlesRedis" .) (not .Values.redis.existingSecret) }}
---
{{ include "stallhorn.generatedSecret" (dict "root" . "component" "redis" "name" (include "stallhorn.redisSecret" .) "keys" (list "password")) }}
{{- end }}
