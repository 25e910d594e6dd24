rulesConfigMap: {name: own-rules, key: rules.yaml}
secrets: [pagerduty]
tokens: {existingSecret: own-tokens}
redis: {existingSecret: own-redis}
