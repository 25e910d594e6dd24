replicas: 3
imagePullSecrets: [{name: registry}]
spread: {topology.kubernetes.io/zone: ScheduleAnyway}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: platform, operator: Exists}]
podLabels: {team: platform}
podAnnotations: {prometheus.io/scrape: "true"}
env: [{name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}]
# As on OpenShift, which assigns these itself.
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
redis:
  image: registry.example.com/redis:8
  nodeSelector: {disk: ssd}
